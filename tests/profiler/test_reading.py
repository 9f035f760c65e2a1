"""Files as they come: respelled, cut short, damaged, oversized, or not traces at all."""

import codecs
import gzip
import json
import random

import pytest

from tests.profiler.traces import by_name, document, launch, operator, training
from torchvitals.errors import TorchVitalsError
from torchvitals.profiler import files
from torchvitals.profiler.analysis import analyse
from torchvitals.profiler.perfetto import write_for_perfetto
from torchvitals.report.profile import terminal

# The name looks like the gap between two events, like the end of the list, and has characters of several bytes.
NAME = 'größe 層 "}, {"ph": ]}'
DOCUMENT = document(*training(name=NAME), rank=1) | {"after": [{"a": 1}, {"b": 2}]}
TEXT = json.dumps(DOCUMENT, ensure_ascii=False)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "trace.json"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return analyse([path], **options).workers[0].figures

    return read


@pytest.fixture(params=[64, 1000, files.BLOCK_BYTES])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", request.param)


SPELLINGS = {
    "byte-order mark": codecs.BOM_UTF8 + TEXT.encode(),
    "UTF-16": TEXT.encode("utf-16"),
    "pretty with CRLF": json.dumps(DOCUMENT, indent="\t").replace("\n", "\r\n") + "\r\n",
    "compact and sorted": json.dumps(DOCUMENT, separators=(",", ":"), sort_keys=True),
    "gzip under a plain name": gzip.compress(codecs.BOM_UTF8 + TEXT.encode()),
    "two gzip streams and padding": gzip.compress(TEXT.encode()[:999]) + gzip.compress(TEXT.encode()[999:]) + bytes(9),
    "trailing comma": TEXT.replace('}], "distributedInfo"', '},], "distributedInfo"'),
    "events in reverse": json.dumps(DOCUMENT | {"traceEvents": DOCUMENT["traceEvents"][::-1]}),
    "bare words": TEXT.replace('"args": {"device"', '"args": {"queued": N/A, "warps per SM": inf, "device"'),
    "arguments of odd types": TEXT.replace('"args": {}', '"args": {"device": [0], "dtype": null}'),
    "numbers as text or with a point": TEXT.replace('"rank": 1', '"rank": "1"').replace('"id": 0', '"id": 0.0'),
    "no arguments": TEXT.replace('"args": {}', '"args": null'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.usefixtures("any_block_size")
def test_spelling_changes_nothing(read, spelling):
    worker = read(SPELLINGS[spelling])
    assert (worker["rank"], worker["warnings"], worker["operators"][0]["name"]) == (1, [], NAME)
    assert worker == read(TEXT)


@pytest.mark.usefixtures("any_block_size")
def test_control_characters_and_stray_bytes_in_a_name(read):
    text = json.dumps(document(*training(name="a@b"))).encode().replace(b"@", b"\x01\xff")
    assert [(row["name"], row["calls"]) for row in read(text)["operators"]] == [("a \ufffdb", 3)]


def test_the_autograd_profilers_bare_list(read):
    events = [
        {"name": "addmm", "ph": "X", "ts": 1.5, "dur": 10, "tid": 1, "pid": "CPU functions", "args": {}},
        {"name": "addmm", "ph": "X", "ts": 5, "dur": 20, "tid": 0, "pid": "CUDA functions", "args": {}},
    ]
    worker = read(json.dumps(events))
    assert (worker["operators"][0]["self_host_us"], worker["kernels"][0]["total_us"], worker["warnings"]) == (
        10,
        20,
        [],
    )


@pytest.mark.usefixtures("any_block_size")
def test_a_truncated_trace_gives_every_whole_event_and_a_warning(read):
    events = [operator(NAME, 10 * index, 5) for index in range(12)]
    text = json.dumps(document(*events), ensure_ascii=False).encode()
    pieces = [json.dumps(event, ensure_ascii=False).encode() for event in events]
    ends = [text.index(piece) + len(piece) for piece in pieces]
    for cut in [*range(ends[0], len(text), 37), ends[5] - 1, ends[5], ends[5] + 1, len(text) - 1]:
        worker = read(text[:cut])
        assert worker["operators"][0]["calls"] == sum(end <= cut for end in ends)
        assert ["truncated" in warning for warning in worker["warnings"]] == [True]


def test_a_truncated_or_corrupt_gzip_gives_what_it_holds(read):
    packed = gzip.compress(json.dumps(document(*training(steps=200))).encode())
    half = read(packed[: len(packed) // 2])
    assert 50 < len(half["steps"]) < 150
    assert "truncated" in half["warnings"][0]
    for damaged in (packed[:-4], packed[:-8] + bytes(8)):
        worker = read(damaged)
        assert len(worker["steps"]) == 200
        assert "checksum" in worker["warnings"][0]


@pytest.mark.usefixtures("any_block_size")
def test_a_damaged_event_costs_only_itself(read):
    text = json.dumps(document(*(operator(f"op{index}", 10 * index, 5) for index in range(20))))
    worker = read(text.replace("op3", 'un"quoted').replace("op9", r"C:\Users"))
    assert (len(worker["operators"]), worker["warnings"]) == (18, ["2 damaged event(s) were skipped"])


def test_an_impossible_time_does_not_stretch_the_trace(read):
    call, kernel = launch("gemm", 1, 5, 5)
    worker = read(json.dumps(document(operator("aten::mm", 0, 10), call, kernel | {"ts": 0})))
    assert (worker["mean_step"]["duration_us"], "impossible time" in worker["warnings"][0]) == (10, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"step,loss\n1,0.5\n", "neither JSON nor gzipped JSON"),
        (gzip.compress(b"\x80\x02ctorch"), "neither JSON nor gzipped JSON"),
        (b"\x1f\x8b\x08", "gzip stream breaks off"),
        (b'{"learning_rate": 0.1}', 'no "traceEvents" list'),
        (b'{"traceEvents": []}', "holds no operator or kernel"),
        (b'{"traceEvents": [{"ph": "X", "cat": "cpu_', "truncated before any operator"),
        (b'{"traceEvents": [{"ph": "X", "cat": "v8", "name": "GC", "ts": 1, "dur": 1}]}', "holds no operator"),
        (json.dumps([{"id": n} for n in range(50_000)]), "something other than trace events"),
        (json.dumps(list(range(100_000))), "something other than trace events"),
        (b"[" * 100_000, "not a PyTorch profiler trace"),
    ],
    ids=range(11),
)
def test_a_file_that_is_no_trace_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(TorchVitalsError, match=cause):
        read(content)


def test_a_file_that_unpacks_past_the_limit_is_refused(read):
    for content in (TEXT, gzip.compress(TEXT.encode())):
        with pytest.raises(TorchVitalsError, match=r"past the limit of 2\.0 KiB"):
            read(content, max_bytes=2048)


@pytest.mark.parametrize(
    ("filler", "cause"),
    [
        (b" ", "limit of 200 times its size"),
        (b"x", "limit of 16 MiB"),
        (b'{"ph": "M", "name": "%b"},' % (b"x" * 1000), "limit of 200 times its size"),
    ],
    ids=["spaces", "one event", "many events"],
)
def test_a_decompression_bomb_is_refused_long_before_its_end(read, filler, cause):
    with pytest.raises(TorchVitalsError, match=cause):
        read(gzip.compress(b'{"traceEvents": [') + gzip.compress(filler * (2**24 // len(filler))) * 640)  # 10 GiB


@pytest.mark.parametrize("seed", range(4))
def test_mangled_values_give_figures_or_a_refusal(read, seed):
    rng = random.Random(seed)
    odd = [None, -1, 0, 2**70, -(2**70), 1e308, -1e308, 1e-9, "", "x", "nan", "inf", [], [[-1]], {}, True, "\ud800"]
    read_well = 0
    for _ in range(40):
        mangled = json.loads(TEXT)
        events = mangled["traceEvents"]
        places = [*events, *(event["args"] for event in events), *mangled["deviceProperties"] * 5]
        for place in rng.choices([*filter(None, places), mangled["distributedInfo"], mangled], k=rng.choice([3, 60])):
            place[rng.choice(list(place))] = rng.choice(odd)
        try:
            worker = read(json.dumps(mangled), for_page=True)
        except TorchVitalsError:
            continue
        json.dumps(worker, allow_nan=False)
        terminal.render([worker], list(terminal.VIEWS), 5)
        read_well += 1
    assert read_well > 30


@pytest.mark.usefixtures("any_block_size")
def test_the_copy_for_perfetto_is_strict_json_with_every_event(tmp_path):
    source, target = tmp_path / "trace.json", tmp_path / "copy.json.gz"
    source.write_bytes(SPELLINGS["byte-order mark"])
    write_for_perfetto(source, target)
    assert json.loads(gzip.decompress(target.read_bytes())) == DOCUMENT
    source.write_text(SPELLINGS["bare words"][:-400], encoding="utf-8")
    write_for_perfetto(source, target)
    copy = json.loads(gzip.decompress(target.read_bytes()), parse_constant=pytest.fail)
    assert by_name(copy["traceEvents"])[f"gemm {NAME}"]["args"]["queued"] == -1
