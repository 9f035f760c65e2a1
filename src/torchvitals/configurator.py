"""The distro and the configurator that `opentelemetry-instrument` loads, in every Python process that needs them."""

import os
from typing import Any

from opentelemetry.instrumentation.distro import BaseDistro

from torchvitals.distro import children, identity, injected
from torchvitals.export import defaults
from torchvitals.guard import attempt
from torchvitals.settings import sdk_disabled


class TorchVitalsDistro(BaseDistro):
    def _configure(self, **kwargs: Any) -> None:
        # With another distro installed, the loader would pick the configurator by chance.
        os.environ.setdefault("OTEL_PYTHON_CONFIGURATOR", "torchvitals")
        attempt("making way for the job's packages", injected.step_back)


class TorchVitalsConfigurator:
    """Gives other instrumentors and the script's spans our destinations, until the job sets providers of its own."""

    def configure(self, **kwargs: Any) -> None:
        if not sdk_disabled():
            attempt("the SDK set-up", self._configure)

    def _configure(self) -> None:
        if not injected.is_injected():  # or a child would import our packages until it got to torch
            attempt("the quick start of children", children.put_off_the_launcher)
        if os.environ.get("OTEL_CONFIG_FILE"):  # the file describes the whole SDK, so there is nothing to add
            from opentelemetry.sdk._configuration import _OTelSDKConfigurator

            _OTelSDKConfigurator().configure()
            return
        identity.prepare()
        defaults.install(children.birth().folder)
