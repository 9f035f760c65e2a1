"""Each view in headless Chromium, with no network."""

import html

import pytest

from tests.profiler.traces import launch, operator, training, write
from tests.support.browser import open_page
from tests.support.launch import cli
from torchvitals.profiler import drawing
from torchvitals.profiler.analysis import analyse
from torchvitals.report.profile.pages import profile_page

HOSTILE = "</script><img src=x onerror=\"console.error('ran')\">"
VIEWS = ("Overview", "Operators", "Kernels", "Memory", "Modules", "Distributed", "Timeline")
COLORS = """canvas => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    for rank in (0, 1):
        write(folder / f"job/{rank}.json", *training(name=HOSTILE, kernel_us=40 + 30 * rank), rank=rank)
    cli("profile", folder / "job", "--html", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def browser_page(folder):
    with open_page(folder / "profile.html") as page:
        yield page


@pytest.fixture
def page(browser_page, folder):
    browser_page.goto((folder / "profile.html").as_uri())
    return browser_page


def show(page, view):
    page.get_by_role("tab", name=view).click()
    return page.wait_for_selector(f"#view[data-view={view}]")


def sees(page, text):
    page.locator("#view").get_by_text(text).first.wait_for()
    return page.locator("#view img").count() == 0


def load(page, folder, content):
    """`open_page` admits only its own address and those that start with it."""
    path = folder / "profile.html.other.html"
    path.write_text(content, encoding="utf-8")
    page.goto(path.as_uri())


def test_overview_and_the_choice_of_worker(page):
    assert "Kernel · 20.0%" in show(page, "Overview").inner_text()
    assert sees(page, "waiting for the DataLoader") and sees(page, "GPU 0 · Test GPU")
    page.get_by_label("Worker").select_option("rank 1")
    assert sees(page, "Kernel · 35.0%")


def test_operators_and_kernels_in_each_grouping(page):
    show(page, "Operators")
    assert sees(page, HOSTILE)
    for grouping, expected in [("Input shape", "[[4, 8], [8, 2]]"), ("Stack", "train.py(9)"), ("Annotation", "nccl")]:
        page.get_by_label("Group by").select_option(label=grouping)
        assert sees(page, expected)
    show(page, "Kernels")
    assert page.locator("tbody tr").first.inner_text().startswith("gemm")
    page.get_by_role("button", name="Total").click()
    assert page.locator("tbody tr").first.inner_text().startswith("nccl")
    page.get_by_label("Group by").select_option(label="Operator and launch shape")
    assert sees(page, "[128, 1, 1]")


def test_memory_curve_and_lifetimes(page):
    show(page, "Memory")
    assert sees(page, "768 B") and sees(page, "allocated before the trace began")
    curve = page.wait_for_selector("#curve")
    page.wait_for_function(f"canvas => ({COLORS})(canvas) > 3", arg=curve)
    page.get_by_label("Show").select_option(label="Allocation lifetimes")
    assert sees(page, "144 µs") and page.locator("#lifetimes tbody tr").count() == 3
    box = curve.bounding_box()
    page.mouse.move(box["x"] + 75, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 50)
    page.mouse.up()
    assert sees(page, "Alive between") and page.locator("#lifetimes tbody tr").count() == 1
    page.get_by_label("Show").select_option(label="Totals by operator")
    assert sees(page, "1.5 KiB")


def test_modules_collapse_and_distributed_shows_every_rank(page):
    show(page, "Modules")
    assert sees(page, "Linear_0")
    page.locator(".toggle").click()
    assert page.locator("tbody tr").count() == 1
    show(page, "Distributed")
    assert sees(page, "300 B") and sees(page, "Transfer against waiting") and page.locator(".bar").count() == 4


def test_timeline_draws_zooms_and_names_a_span(page):
    show(page, "Timeline")
    canvas = page.locator("#tracks canvas")
    assert sees(page, "2.2 ms shown") and canvas.evaluate(COLORS) > 8
    page.get_by_label("Go to").select_option("Step 1")
    assert sees(page, "200 µs shown")
    on_kernel = {"x": canvas.bounding_box()["width"] * 0.6, "y": 38 + 17 + 8}
    canvas.hover(position=on_kernel)
    assert page.locator(".readout").inner_text() == f"40 µs at 1.100 ms · {HOSTILE} gemm {HOSTILE}"
    canvas.dblclick(position=on_kernel)
    assert sees(page, "48 µs shown")
    page.mouse.wheel(0, -500)
    assert sees(page, "18 µs shown")


def test_a_bare_trace_says_what_each_view_needs_and_long_tables_filter(page, folder, monkeypatch):
    monkeypatch.setattr(drawing, "MAX_SPANS", 100)
    trace = write(folder / "bare.json", *(operator(f"op{n}", 1000 * n, n + 1) for n in range(300)))
    load(page, folder, profile_page(analyse([trace], for_page=True)))
    for view, needs in [("Kernels", "CUDA"), ("Memory", "profile_memory"), ("Modules", "with_stack")]:
        assert needs in show(page, view).inner_text()
    assert "200 spans shorter than 200 µs are left out" in show(page, "Timeline").inner_text()
    show(page, "Operators")
    assert sees(page, "50 of 300 rows")
    page.get_by_label("Filter").fill("OP29")
    assert sees(page, "11 of 11 rows")


def test_the_difference_page(page, folder):
    cli("compare", "job/0.json", "job/1.json", "--html", "difference.html", cwd=folder)
    load(page, folder, (folder / "difference.html").read_text(encoding="utf-8"))
    assert sees(page, "+30 µs") and sees(page, "Kernels, per step") and sees(page, HOSTILE)


def test_the_page_works_inside_a_runs_report(page, folder):
    inner = html.escape((folder / "profile.html").read_text(encoding="utf-8"))
    load(page, folder, f'<meta charset="utf-8"><iframe srcdoc="{inner}" width="1000" height="800"></iframe>')
    frame = page.frame_locator("iframe")
    frame.get_by_role("tab", name="Timeline").click()
    assert frame.get_by_text("2.2 ms shown").inner_text()


def test_every_view_of_every_public_trace_renders(page, folder, corpus):
    traces = [path for path in sorted((corpus / "traces").glob("*/*.gz")) if "hta_diff" not in str(path)]
    load(page, folder, profile_page(analyse(traces, for_page=True)))
    lengths = page.evaluate(
        """async (views) => {
          const lengths = [];
          for (let index = 0; index < workerList.length; index++) {
            workerList.selectedIndex = index;
            for (const view of views) {
              await showView(view);
              await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
              lengths.push(/NaN|undefined|\\[object/.test(panel.innerText) ? 0 : panel.innerText.length);
            }
          }
          return lengths;
        }""",
        VIEWS,
    )
    assert len(lengths) == len(traces) * len(VIEWS)
    assert min(lengths) > 30


def test_back_and_reload_keep_the_picker_and_the_figures_together(page):
    page.get_by_label("Worker").select_option("rank 1")
    show(page, "Kernels")
    page.go_back()
    assert sees(page, "Kernel · 35.0%")
    page.reload()
    assert sees(page, "Kernel · 35.0%") and page.get_by_label("Worker").input_value() == "rank 1"
    page.go_back()
    assert sees(page, "Kernel · 20.0%") and page.get_by_label("Worker").input_value() == "rank 0"


def test_the_filter_finds_a_name_as_it_is_shown_and_sorting_keeps_the_focus(page, folder):
    others = [launch(f"other{number}", 500 + number, 600 + number, 1) for number in range(10)]
    name = "void at::native::(anonymous namespace)::fill<at::native::One>"
    trace = write(folder / "long.json", *training(name=name), *others)
    load(page, folder, profile_page(analyse([trace], for_page=True)))
    view = show(page, "Kernels")
    shown = view.query_selector("tbody td").inner_text()
    assert "at::native" not in shown
    page.get_by_role("searchbox").fill(shown)
    assert page.locator("#view tbody tr").count() == 1
    page.get_by_role("button", name="Calls").focus()
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.textContent") == "Calls"


@pytest.mark.parametrize("view", ["Timeline", "Memory"])
def test_a_canvas_is_read_by_keyboard(page, view):
    show(page, view)
    page.locator("#view canvas").focus()
    page.keyboard.press("ArrowRight")
    assert any(unit in page.locator("#view [role=status]").inner_text() for unit in ("µs", " ms", " ns", " us"))
