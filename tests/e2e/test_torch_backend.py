"""torch.compile(module, backend="hone")."""

import copy
import gc
import logging
import subprocess
import sys

import pytest
from manual import examples

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("error:hone leaves")]


@pytest.fixture(autouse=True)
def kernels(package, monkeypatch, caplog):
    """The kernels that the back end has called, in order. Gradients are off."""
    torch.compiler.reset()
    torch.manual_seed(0)
    caplog.set_level(logging.INFO, "hone")
    called = []
    call = package.Kernel.__call__

    def counted(self, *inputs, **keywords):
        result = call(self, *inputs, **keywords)
        called.append(self)
        return result

    monkeypatch.setattr(package.Kernel, "__call__", counted)
    with torch.no_grad():
        yield called


def compiled(module, **keywords):
    """Returns a function that calls both forms of the module, and compares all that they do."""
    fast = torch.compile(module, backend="hone", **keywords)

    def check(*inputs):
        copies = copy.deepcopy(inputs)
        result = fast(*inputs)
        torch.testing.assert_close(result, module(*copies), check_stride=True, equal_nan=True)
        torch.testing.assert_close(inputs, copies)
        return result

    return check


def operators_in(function, *inputs):
    """Returns the names of PyTorch's operators that a second call runs."""
    function(*inputs)
    with torch.profiler.profile() as profile:
        function(*inputs)
    return {event.key.removeprefix("aten::") for event in profile.key_averages()}


class Mixed(nn.Module):
    """A convolution, and then a transformer's block over its pixels."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        )
        self.stem[1].running_mean.normal_()
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 5)

    def forward(self, image):
        x = self.stem(image).flatten(2).transpose(1, 2)
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return self.out(F.gelu(x + y))


def test_a_whole_module_is_one_kernel(kernels):
    module, x = Mixed().eval(), torch.randn(2, 3, 9, 9)
    compiled(module, fullgraph=True)(x)
    assert len(set(kernels)) == 1
    used = operators_in(torch.compile(module, backend="hone"), x)
    assert not used & {"convolution", "addmm", "gelu", "add", "copy_"}


def test_what_hone_lacks_stays_with_pytorch(kernels, caplog):
    @torch.library.custom_op("test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x + x

    twice.register_fake(torch.empty_like)
    first, second = nn.Linear(6, 8), nn.Linear(8, 4)

    def function(x):
        y = twice(first(x).T).T  # The exporter lacks this one, and the importer lacks the next.
        noise = torch.rand_like(y)
        return second(y + (noise > 2)), torch.view_as_complex(y.reshape(5, 4, 2) * 2).abs()

    compiled(function, fullgraph=True)(torch.randn(5, 6))
    assert len(set(kernels)) == 2
    for cause in ["twice.default): PyTorch's ONNX exporter lacks", "RandomUniform", "complex64"]:
        assert cause in caplog.text
    assert "addmm" not in operators_in(torch.compile(function, backend="hone"), torch.randn(5, 6))


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_operator_that_the_exporter_lacks_is_spelled_in_others(kernels, dynamic):
    def function(x):
        return x / torch.var(x, 1, keepdim=True)

    x = torch.randn(3, 5)
    compiled(function, dynamic=dynamic)(x)
    assert "var" not in operators_in(torch.compile(function, backend="hone", dynamic=dynamic), x)
    assert len(set(kernels)) == 1


def test_random_numbers_come_in_the_order_of_the_program():
    def function(x):
        first = torch.rand_like(x.exp())
        second = torch.rand(3)
        return (first.sin() * x, second + 1)

    fast, x, results = torch.compile(function, backend="hone"), torch.ones(3), []
    for form in (function, fast):
        torch.manual_seed(1)
        results.append(form(x))
    torch.testing.assert_close(*results)


def test_ties_in_a_sort_keep_pytorchs_order(kernels):
    compiled(lambda ids: (ids % 3).sort().indices + 1)(torch.arange(200))
    assert len(set(kernels)) == 2


def test_a_shape_that_the_data_decides(kernels):
    layer = nn.Linear(4, 4)
    check = compiled(lambda x: (lambda y: y[y > 0].exp().sum())(layer(x)), fullgraph=True)
    for _ in range(2):
        check(torch.randn(3, 4))
    assert kernels


def test_layouts_views_and_changes_in_place_are_kept(kernels):
    conv = nn.Conv2d(4, 6, 1).to(memory_format=torch.channels_last)

    def function(image, total):
        y = conv(image)
        total += y.sum()
        return y, y[:, 1], image.as_strided((2, 2), (1, 3)) * 2, image[0]

    image = torch.randn(2, 4, 3, 5).contiguous(memory_format=torch.channels_last)
    y, part, _, first = compiled(function)(image, torch.zeros(()))
    assert kernels
    assert (part.data_ptr(), first.data_ptr()) == (y[:, 1].data_ptr(), image.data_ptr())


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int32])
def test_other_types_and_their_promotion(kernels, dtype):
    check = compiled(lambda x, n: ((x * n + 2).relu(), x > 1, n / 2, x.argmax(1)))
    check(torch.arange(12).reshape(3, 4).to(dtype), torch.arange(4))
    assert kernels


def test_what_needs_gradients_stays_with_pytorch(kernels):
    layer, x = nn.Linear(3, 2), torch.ones(4, 3)
    fast = torch.compile(layer, backend="hone")
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        fast(x).sum().backward()
    assert layer.bias.grad.tolist() == [4, 4]
    assert not kernels
    torch.testing.assert_close(fast(x), layer(x))
    assert kernels


def test_changed_weights_are_noticed(kernels):
    module = nn.Sequential(nn.Linear(40, 50), nn.BatchNorm1d(50)).eval()
    layer, x = module[0], torch.randn(3, 40)
    check = compiled(module)
    check(x)
    for change in [
        lambda: layer.weight[17, 3].add_(1),
        lambda: layer.weight.data.mul_(2),
        lambda: layer.bias.detach().numpy().put(29, 5),
        lambda: setattr(layer.weight, "data", torch.randn(50, 40)),
        lambda: setattr(layer, "bias", nn.Parameter(torch.randn(50))),
        lambda: module[1].running_var.mul_(3),
    ]:
        before = kernels[-1]
        change()
        check(x)
        check(x)
        assert before is not kernels[-2] is kernels[-1]


@pytest.mark.parametrize("memory", ["own", "shared with an array", "of an array"])
def test_a_write_of_one_element_is_noticed_by_every_kernel(kernels, memory):
    module = nn.Sequential(nn.Embedding(300, 200), nn.Linear(200, 300))
    ids = torch.tensor([5, 171])
    if memory == "of an array":
        for weight in module.parameters():
            weight.data = torch.from_numpy(weight.detach().numpy().copy())
    arrays = [weight.detach().numpy() for weight in module.parameters() if memory != "own"]
    checks = [compiled(module), compiled(lambda x: module(x) + 1)]
    for position, weight in enumerate(module.parameters()):
        for check in checks * 2:
            check(ids)
        (arrays[position] if arrays else weight.data).reshape(-1)[171 * weight[0].numel()] += 7
    for check in checks:
        check(ids)
    assert len(kernels[-1].inputs) == (1 if memory == "own" else 2)


def test_unchanged_weights_are_not_read_again(kernels, monkeypatch):
    from hone import _fingerprint

    check, x = (
        compiled(nn.Sequential(nn.Linear(40, 50), nn.BatchNorm1d(50)).eval()),
        torch.randn(3, 40),
    )
    check(x)
    check(x)
    monkeypatch.delattr(_fingerprint, "of_memory")
    check(x)
    assert len(set(kernels)) == 1


def test_a_weight_that_changes_between_all_calls_becomes_an_input(kernels):
    layer, x = nn.Linear(4, 4), torch.randn(3, 4)
    check = compiled(layer)
    for _ in range(6):
        check(x)
        layer.bias += 1
    assert len(set(kernels)) == 3
    assert len(kernels[-1].inputs) == 2


def test_instances_keep_a_kernel_each_until_they_are_freed(kernels):
    from hone._kernel import KERNELS

    fast = torch.compile(lambda layer, x: layer(x), backend="hone")
    with torch.inference_mode():
        layers, x = [nn.Linear(4, 4), nn.Linear(4, 4)], torch.randn(3, 4)
        for position in (0, 1, 0, 1):
            torch.testing.assert_close(fast(layers[position], x), layers[position](x))
    assert len(set(kernels)) == 2
    token = kernels[-1]._token
    kernels.clear()
    layers.pop()
    gc.collect()
    assert token not in KERNELS


def test_symbolic_shapes_become_sizes(kernels):
    check = compiled(Mixed().eval(), dynamic=True)
    for batch, height in [(2, 9), (3, 11), (5, 7)]:
        check(torch.randn(batch, 3, height, 13))
    (kernel,) = set(kernels)
    assert len(kernel.sizes) == 3


def test_extents_that_are_formulas_cross_between_pieces(kernels):
    def function(x):
        rows = torch.special.i0(x.flatten(0, 1) * 2)  # PyTorch keeps this one.
        return (rows + 1).unflatten(0, x.shape[:2]).sum(1)

    check = compiled(function, dynamic=True)
    for shape in [(2, 3, 4), (5, 6, 7)]:
        check(torch.rand(shape))
    assert len(set(kernels)) == 2
    assert "sum" not in operators_in(
        torch.compile(function, backend="hone", dynamic=True), torch.rand(2, 3, 4)
    )


def test_a_size_that_outgrows_its_range_gets_a_wider_one(kernels):
    layer = nn.Linear(4, 4)
    check = compiled(lambda x: layer(x).cummax(0).values / x.shape[0])
    for rows in (2, 3, 16, 100, 5, 200):
        check(torch.randn(rows, 4))
    tops = [max(r[-1] for r in kernel.sizes.values()) for kernel in kernels if kernel.sizes]
    assert sorted(set(tops)) == [16, 256]


def test_a_wrong_call_fails_as_in_pytorch():
    fast = torch.compile(nn.Embedding(5, 3), backend="hone")
    fast(torch.tensor([1, 4]))
    with pytest.raises(IndexError):
        fast(torch.tensor([1, 5]))


def test_a_piece_that_the_exporter_gets_wrong_is_left_to_pytorch(monkeypatch):
    from hone._torch import export

    registry = export._registry()
    cosine = registry.get_decomps(torch.ops.aten.cos.default)
    monkeypatch.setitem(registry.functions, torch.ops.aten.sin.default.name(), cosine)
    with pytest.warns(UserWarning, match="differs from PyTorch's"):
        compiled(torch.sin)(torch.randn(4))


def test_tuning_goes_to_a_cluster_and_serves_later_compilations(package, cluster, kernels):
    module, x = nn.Sequential(nn.Linear(24, 16), nn.ReLU()), torch.randn(8, 24)
    options = {"server": cluster.address, "math": "fast"}
    compiled(module, options=options | {"trials": 3, "progress": False})(x)
    (best,) = package.bests(server=cluster.address)
    assert best.name.startswith("Sequential: addmm")
    assert "math=fast" in best.target
    torch.compiler.reset()
    compiled(module, options=options)(x)
    assert kernels[-1].origins[0].record.id == best.id


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"options": {"tme": "1m"}}, "no option 'tme'"),
        ({"options": {"math": "loose"}}, "math="),
        ({"mode": "max-autotune"}, "tune with options"),
    ],
)
def test_a_wrong_option_is_named(keywords, cause):
    with pytest.raises(Exception, match=cause):
        torch.compile(torch.sin, backend="hone", **keywords)(torch.ones(2))


def test_a_module_is_no_workload(package):
    with pytest.raises(TypeError, match="backend='hone'"):
        package.load(nn.ReLU())


def test_the_recipe_runs_without_importing_hone(hone):
    (program,) = examples("recipes.md", "python", "From PyTorch")
    assert "import hone" not in program
    program = program.replace('"time": "30s"', '"trials": 3')
    subprocess.run([sys.executable, "-c", program], env=hone.env, check=True)
    assert hone.json("bests")
