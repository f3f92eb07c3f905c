import runpy
import warnings

import pytest
from built import ROOT

import pacenote

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn, functional = torch.nn, torch.nn.functional
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

pytestmark = pytest.mark.filterwarnings("error:Pacenote leaves")


@pytest.fixture(autouse=True)
def fresh(cached_engines):
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def engine_calls(monkeypatch):
    calls = []
    call = pacenote.Engine.__call__

    def counted(engine, *inputs):
        outputs = call(engine, *inputs)
        calls.append(engine)
        return outputs

    monkeypatch.setattr(pacenote.Engine, "__call__", counted)
    return calls


def random(*shape):
    return torch.randn(shape, device=DEVICE)


def assert_same(actual, expected):
    """Loose enough for TF32."""
    tolerance = 1e-4 if DEVICE == "cpu" else 1e-2
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance, check_stride=True)


class Layers(nn.Module):
    """Two linear layers, and whatever `body` does with them."""

    def __init__(self, body):
        super().__init__()
        self.first, self.second, self.body = nn.Linear(8, 8), nn.Linear(8, 8), body
        self.register_buffer("total", torch.zeros(8))
        self.to(DEVICE).eval()

    def forward(self, x):
        return self.body(self, x)


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout())
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, batch, *, padding, note):
        maps = functional.interpolate(self.stem(batch["pixels"][0]), scale_factor=2.0)
        maps += batch["pixels"][1]
        tokens = self.encoder(maps.flatten(2).transpose(1, 2).contiguous(), src_key_padding_mask=padding)
        return {"tokens": (tokens, tokens[:, 0]), "last": [maps.permute(0, 2, 3, 1) * 2], "count": len(note)}


def test_arguments_and_results_keep_their_nesting_and_layout(engine_calls):
    module = Nested().to(DEVICE).eval()
    padding = torch.arange(16, device=DEVICE) >= torch.tensor([[16], [9]], device=DEVICE)
    keywords = {"padding": padding, "note": "abc"}
    compiled = pacenote.compile(module, ({"pixels": [random(2, 3, 4, 4), random(8, 1, 1)]},), keywords)
    batch = {"pixels": [random(2, 3, 4, 4), random(8, 1, 1)]}
    engine_calls.clear()
    results = compiled(batch, **keywords)
    assert_same(results, module(batch, **keywords))
    assert engine_calls == compiled.engines and len(engine_calls) == 1
    assert results["tokens"][1].data_ptr() == results["tokens"][0].data_ptr()


def test_the_backend_is_found_by_name_and_follows_changing_shapes(engine_calls):
    module = Layers(lambda self, x: self.second(self.first(x).view(x.shape[0], -1, 8).softmax(1)) / x.shape[1])
    compiled = torch.compile(module, backend="pacenote")
    shapes = [(2, 5), (3, 6), (4, 7), (2, 9), (3, 4), (2, 5)]
    for shape in shapes:
        x = random(*shape, 8)
        assert_same(compiled(x), module(x))
    assert len(engine_calls) == len(shapes) and len(set(engine_calls)) == 2


def test_engines_are_cached_by_content_and_follow_the_weights(cached_engines, engine_calls, monkeypatch):
    module, twin, x = nn.Linear(8, 8).to(DEVICE), nn.Linear(8, 8).to(DEVICE), random(2, 8)
    compiled = pacenote.compile(module, x)
    assert len(cached_engines()) == 1
    module.load_state_dict(twin.state_dict())
    assert_same(compiled(x), twin(x))
    assert len(cached_engines()) == 2

    with monkeypatch.context() as patched:
        patched.setattr(torch.onnx, "export", None)
        assert_same(pacenote.compile(twin, x)(x), twin(x))
    for file in cached_engines():
        file.write_bytes(file.read_bytes()[:100])
    assert_same(pacenote.compile(twin, x)(x), twin(x))
    assert len(engine_calls) == 6


def test_layers_that_share_a_graph_keep_their_own_weights(engine_calls):
    modules, x = [Layers(lambda self, x: self.first(x)) for _ in range(2)], random(2, 8)
    compiled = [torch.compile(module, backend="pacenote") for module in modules]
    for i in 0, 1, 0:
        assert_same(compiled[i](x), modules[i](x))
    assert len(engine_calls) == 3 and len(set(engine_calls)) == 2


@torch.library.custom_op("pacenote_tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return 3 * x


triple.register_fake(lambda x: torch.empty_like(x))


@pytest.mark.parametrize(("name", "operator"), [("triple", triple), ("i0", torch.special.i0)])
def test_what_is_lacking_stays_in_pytorch_with_one_warning(name, operator, engine_calls):
    module, x = Layers(lambda self, x: self.second(operator(self.first(x)))), random(2, 8)
    with pytest.warns(UserWarning, match=f"cannot take .*{name}") as caught:
        compiled = pacenote.compile(module, x)
        assert_same(compiled(x + 1), module(x + 1))
    assert len([warning for warning in caught if "Pacenote" in str(warning.message)]) == 1
    assert len(compiled.engines) == 2 and len(engine_calls) == 4


def test_gradients_stay_in_pytorch_with_one_warning(engine_calls):
    module = Layers(lambda self, x: self.second(self.first(x).relu()))
    compiled = torch.compile(module, backend="pacenote")
    with torch.enable_grad(), pytest.warns(UserWarning, match="gradients") as caught:
        for rows in 2, 3:
            x = random(rows, 8)
            gradients = [torch.autograd.grad(run(x).sum(), module.first.weight) for run in (compiled, module)]
            assert_same(*gradients)
    assert len([warning for warning in caught if "Pacenote" in str(warning.message)]) == 1 and not engine_calls


def write_through_views(self, x):
    x[0].mul_(2)
    y = self.first(x)
    row = y[1]
    self.total += y.sum(0)
    row.add_(triple(self.total))
    return y, x.view(-1)


def test_writes_in_place_reach_inputs_buffers_and_views():
    ours, theirs = Layers(write_through_views), Layers(write_through_views)
    theirs.load_state_dict(ours.state_dict())
    compiled = torch.compile(ours, backend="pacenote")
    x = random(2, 8)
    copy = x.clone()
    with warnings.catch_warnings(), torch.inference_mode():
        warnings.simplefilter("ignore")
        for _ in range(2):
            results = compiled(x)
            assert_same((results, x, ours.total), (theirs(copy), copy, theirs.total))
    assert results[1].data_ptr() == x.data_ptr()


def test_a_module_in_training_keeps_its_randomness_and_statistics():
    module, x = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Dropout()).to(DEVICE), random(16, 8)
    with pytest.warns(UserWarning, match="Pacenote leaves"):
        compiled = pacenote.compile(module, x)
    before = module[0].running_mean.clone()
    assert not torch.equal(compiled(x), compiled(x))
    assert not torch.equal(module[0].running_mean, before) and module.training


def test_it_takes_the_keywords_of_tune():
    module, judged = Layers(lambda self, x: self.first(x)), []

    def metric(outputs, reference):
        judged.extend(reference.values())
        return max(abs(outputs[name] - reference[name]).max() for name in outputs)

    samples = [random(4, 8) for _ in range(3)]
    compiled = pacenote.compile(
        module, random(4, 8), data=samples, max_trials=2, metric=metric, threshold=0.01, save_engine="best.plan"
    )
    assert compiled.engines[0].tuning.trials >= 1
    assert any(abs(seen - module(samples[2]).cpu().numpy()).max() < 0.01 for seen in judged)
    assert_same(pacenote.load("best.plan")(x=samples[0]), module(samples[0]))
    with pytest.raises(TypeError, match="Did you mean 'seconds'"):
        pacenote.compile(module, samples[0], secnds=1)
    with pytest.raises(pacenote.Error, match="Choose one of fp32"):
        pacenote.compile(module, samples[0], precision="half")


def test_profiles_give_one_engine_for_a_range(engine_calls):
    module = Layers(lambda self, x: self.first(x))
    compiled = pacenote.compile(module, random(4, 8), profiles=[pacenote.Profile(*({"x": (n, 8)} for n in (2, 4, 9)))])
    for rows in 2, 7, 9:
        x = random(rows, 8)
        assert_same(compiled(x), module(x))
    assert len(engine_calls) == 4 and len(compiled.engines) == 1


def test_the_example_runs(engine_calls):
    runpy.run_path(str(ROOT / "examples" / "compile_torch.py"))
    assert len(engine_calls) == 3


def test_a_bad_index_raises_what_pytorch_does():
    if DEVICE != "cpu":
        pytest.skip("on a GPU, PyTorch's own check ends the process")
    compiled = pacenote.compile(nn.Embedding(10, 4), torch.tensor([1, 2]))
    with pytest.raises(IndexError):
        compiled(torch.tensor([1, 10]))
