"""Read many numbers from the GPU before collecting any, as a job with quick steps does between two ticks."""

import gc
import json

import cudaemu
import torch

from torchvitals.health.scalars import Scalars, number

scalars, loss = Scalars(), torch.zeros((), device="cuda")
gc.disable()
for _ in range(2):  # the first round makes the slots
    readings = []
    before = len(gc.get_objects())
    for index in range(1000):
        cudaemu.put("read_byte", 60 + index % 8)
        readings.append(scalars.only(loss, scalars.only(loss, 0.5)))
    objects = len(gc.get_objects()) - before
    scalars.collect(scalars.asked)
print(json.dumps({"values": list(map(number, readings)), "objects": objects}))
