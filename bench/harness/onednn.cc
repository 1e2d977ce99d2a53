// oneDNN's side: each operator of workloads/ in its best fused form.

#include <cmath>
#include <oneapi/dnnl/dnnl_graph.hpp>

#include "bench/harness/onednn_primitive.h"

namespace hone::bench {
namespace {

using dnnl::algorithm;
using dnnl::memory;
using Tag = memory::format_tag;
using Type = memory::data_type;
using Layouts = std::vector<memory::desc>;

constexpr auto kInference = dnnl::prop_kind::forward_inference;
constexpr bool kAllowEmpty = true;

memory::desc Floats(const memory::dims& extents, Tag tag) { return {extents, Type::f32, tag}; }

Operand Bind(const Problem& problem, int tensor, int argument, const memory::desc& layout) {
  const Tensor& own = problem.tensors.at(tensor);
  return {argument, layout, own.data, own.role == "const"};
}

// The operands of a product or convolution: source, weights, destination, and perhaps a bias.
std::vector<Operand> BindLinear(const Problem& problem, const Layouts& layouts) {
  std::vector operands = {Bind(problem, 0, DNNL_ARG_SRC, layouts[0]),
                          Bind(problem, 1, DNNL_ARG_WEIGHTS, layouts[1]),
                          Bind(problem, problem.tensors.size() - 1, DNNL_ARG_DST, layouts[2])};
  for (Operand& operand : operands) operand.free = true;
  if (layouts.size() > 3) operands.push_back(Bind(problem, 2, DNNL_ARG_BIAS, layouts[3]));
  return operands;
}

memory::desc BiasOf(const Layouts& layouts) {
  return layouts.size() > 3 ? layouts[3] : memory::desc();
}

dnnl::post_ops Then(algorithm function, float alpha = 0) {
  dnnl::post_ops epilogue;
  epilogue.append_eltwise(function, alpha, 0);
  return epilogue;
}

void EnterMatmul(const std::vector<Operand>& operands, const dnnl::post_ops& epilogue,
                 Contest& contest) {
  const auto describe = [&](const Layouts& l, dnnl::primitive_attr attributes) {
    attributes.set_post_ops(epilogue);
    return dnnl::matmul::primitive_desc(Engine(), l[0], l[1], BiasOf(l), l[2], attributes,
                                        kAllowEmpty);
  };
  EnterPrimitive(operands, describe, contest);
}

struct Window {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

template <typename Primitive = dnnl::convolution_forward>
void EnterWindowed(const std::vector<Operand>& operands, Window window,
                   const dnnl::post_ops& epilogue, Contest& contest,
                   algorithm method = algorithm::convolution_direct) {
  const size_t rank = operands[0].layout.get_ndims() - 2;
  const memory::dims strides(rank, window.stride), padding(rank, window.padding);
  const memory::dims gaps(rank, window.dilation - 1);
  const auto describe = [&](const Layouts& l, dnnl::primitive_attr attributes) {
    attributes.set_post_ops(epilogue);
    return typename Primitive::primitive_desc(Engine(), kInference, method, l[0], l[1], BiasOf(l),
                                              l[2], strides, gaps, padding, padding, attributes,
                                              kAllowEmpty);
  };
  EnterPrimitive(operands, describe, contest);
}

Window WindowOf(const Problem& problem) {
  return {problem["S"], problem["P"], problem.Get("D", 1)};
}

// `axes` has a letter for each spatial parameter, such as "HW". A depthwise one has only C.
Layouts ConvolutionLayouts(const Problem& problem, const std::string& axes, Tag data, Tag weights) {
  const int64_t depthwise = problem.Get("C", 1), groups = problem.Get("G", depthwise);
  const int64_t in = problem.Get("CI", depthwise), out = problem.Get("CO", depthwise);
  memory::dims source = {problem["N"], in}, destination = {problem["N"], out};
  memory::dims filter = {out / groups, in / groups};
  for (const char axis : axes) {
    source.push_back(problem[{axis}]);
    destination.push_back(problem[{'O', axis}]);
    filter.push_back(problem["R"]);
  }
  if (groups > 1) {
    filter.insert(filter.begin(), groups);
    weights = Tag::hwigo;
  }
  return {Floats(source, data), Floats(filter, weights), Floats(destination, data)};
}

auto Convolution(const std::string& axes, Tag data, Tag weights, dnnl::post_ops epilogue = {}) {
  return [=](const Problem& problem, Contest& contest) {
    EnterWindowed(BindLinear(problem, ConvolutionLayouts(problem, axes, data, weights)),
                  WindowOf(problem), epilogue, contest);
  };
}

void Deconvolution(const Problem& problem, Contest& contest) {
  EnterWindowed<dnnl::deconvolution_forward>(
      BindLinear(problem, ConvolutionLayouts(problem, "HW", Tag::nhwc, Tag::hwio)),
      WindowOf(problem), {}, contest, algorithm::deconvolution_direct);
}

// The normalisation is folded into the weights and the bias, as an inference engine would.
void ConvolutionNormRelu(const Problem& problem, Contest& contest) {
  const int64_t channels = problem["CO"];
  float *filter = problem.Floats(1), *bias = problem.Floats(2);
  const float *scale = problem.Floats(3), *shift = problem.Floats(4);
  for (size_t i = 0; i < problem.tensors[1].bytes / sizeof(float); ++i) {
    filter[i] *= scale[i % channels];
  }
  for (int64_t o = 0; o < channels; ++o) bias[o] = bias[o] * scale[o] + shift[o];
  Layouts layouts = ConvolutionLayouts(problem, "HW", Tag::nhwc, Tag::hwio);
  layouts.push_back(Floats({channels}, Tag::a));
  EnterWindowed(BindLinear(problem, layouts), WindowOf(problem), Then(algorithm::eltwise_relu),
                contest);
}

auto Matmul(Tag right, Type type) {
  return [=](const Problem& problem, Contest& contest) {
    const int64_t b = problem.Get("B", 1), m = problem["M"], n = problem["N"], k = problem["K"];
    const Layouts layouts = {
        {{b, m, k}, type, Tag::abc}, {{b, k, n}, type, right}, {{b, m, n}, type, Tag::abc}};
    EnterMatmul(BindLinear(problem, layouts), {}, contest);
  };
}

// A dense layer can be three different primitives, and any of them may be the fastest.
void EnterDense(const Problem& problem, Type x, Type w, Type y, const dnnl::post_ops& epilogue,
                Contest& contest) {
  const int64_t m = problem["M"], n = problem["N"], k = problem["K"];
  const memory::desc source({m, k}, x, Tag::ab), destination({m, n}, y, Tag::ab);
  const memory::desc bias({n}, y, Tag::a);
  EnterMatmul(
      BindLinear(problem, {source, {{k, n}, w, Tag::ba}, destination, bias.reshape({1, n})}),
      epilogue, contest);
  const auto inner_product = [&](const Layouts& l, dnnl::primitive_attr attributes) {
    attributes.set_post_ops(epilogue);
    return dnnl::inner_product_forward::primitive_desc(Engine(), kInference, l[0], l[1], l[3], l[2],
                                                       attributes, kAllowEmpty);
  };
  EnterPrimitive(BindLinear(problem, {source, {{n, k}, w, Tag::ab}, destination, bias}),
                 inner_product, contest);
  const Layouts pointwise = {
      {{1, k, m}, x, Tag::nwc}, {{n, k, 1}, w, Tag::oiw}, {{1, n, m}, y, Tag::nwc}, bias};
  EnterWindowed(BindLinear(problem, pointwise), {}, epilogue, contest);
}

void DenseGelu(const Problem& problem, Contest& contest) {
  EnterDense(problem, Type::f32, Type::f32, Type::f32, Then(algorithm::eltwise_gelu_erf), contest);
}

void DenseInt8(const Problem& problem, Contest& contest) {
  // Without VNNI, oneDNN's sums of pairs saturate at 16 bits.
  if (!__builtin_cpu_supports("avx512vnni") && !__builtin_cpu_supports("avxvnni")) return;
  auto* bias = static_cast<int32_t*>(problem.tensors.at(2).data);
  for (int64_t j = 0; j < problem["N"]; ++j) bias[j] += 1;
  EnterDense(problem, Type::u8, Type::s8, Type::s32, {}, contest);
}

void AttentionScores(const Problem& problem, Contest& contest) {
  const int64_t b = problem["B"], h = problem["H"], l = problem["L"], d = problem["D"];
  const Layouts layouts = {Floats({b, h, l, d}, Tag::acbd), Floats({b, h, d, l}, Tag::adbc),
                           Floats({b, h, l, l}, Tag::abcd)};
  EnterMatmul(BindLinear(problem, layouts), {}, contest);
}

void EnterSoftmax(const memory::desc& rows, void* from, void* to, Contest& contest) {
  const auto describe = [](const Layouts& l, const dnnl::primitive_attr& attributes) {
    return dnnl::softmax_forward::primitive_desc(Engine(), kInference, algorithm::softmax_accurate,
                                                 l[0], l[1], l[0].get_ndims() - 1, attributes);
  };
  EnterPrimitive({{DNNL_ARG_SRC, rows, from}, {DNNL_ARG_DST, rows, to}}, describe, contest);
}

void Softmax(const Problem& problem, Contest& contest) {
  EnterSoftmax(Floats({problem["M"], problem["N"]}, Tag::ab), problem.Floats(0), problem.Floats(1),
               contest);
}

void LayerNorm(const Problem& problem, Contest& contest) {
  const memory::desc rows = Floats({problem["M"], problem["N"]}, Tag::ab);
  const memory::desc row = Floats({problem["N"]}, Tag::a);
  const auto describe = [](const Layouts& l, const dnnl::primitive_attr& attributes) {
    using Flags = dnnl::normalization_flags;
    return dnnl::layer_normalization_forward::primitive_desc(
        Engine(), kInference, l[0], l[3], 1e-5f, Flags::use_scale | Flags::use_shift, attributes);
  };
  EnterPrimitive({Bind(problem, 0, DNNL_ARG_SRC, rows), Bind(problem, 1, DNNL_ARG_SCALE, row),
                  Bind(problem, 2, DNNL_ARG_SHIFT, row), Bind(problem, 3, DNNL_ARG_DST, rows)},
                 describe, contest);
}

void Norm(const Problem& problem, Contest& contest) {
  const auto describe = [](const Layouts& l, const dnnl::primitive_attr& attributes) {
    return dnnl::reduction::primitive_desc(Engine(), algorithm::reduction_norm_lp_sum, l[0], l[1],
                                           /*p=*/2, /*eps=*/0, attributes, kAllowEmpty);
  };
  const int64_t batches = problem["B"], size = problem["M"] * problem["N"];
  EnterPrimitive({Bind(problem, 0, DNNL_ARG_SRC, Floats({batches, size}, Tag::ab)),
                  Bind(problem, 1, DNNL_ARG_DST, Floats({batches, 1}, Tag::ab))},
                 describe, contest);
}

// Three primitives, each the winner of its own contest.
Implementation AttentionByPrimitives(const Problem& problem) {
  const int64_t h = problem["H"], l = problem["L"], d = problem["D"];
  const memory::desc rows = Floats({h, l, d}, Tag::abc), square = Floats({h, l, l}, Tag::abc);
  void* scores = Allocate(square.get_size());
  Contest score, softmax, mix;
  EnterMatmul({Bind(problem, 0, DNNL_ARG_SRC, rows),
               Bind(problem, 1, DNNL_ARG_WEIGHTS, Floats({h, d, l}, Tag::acb)),
               {DNNL_ARG_DST, square, scores}},
              Then(algorithm::eltwise_linear, 1 / std::sqrt(d)), score);
  EnterSoftmax(square, scores, scores, softmax);
  EnterMatmul({{DNNL_ARG_SRC, square, scores},
               Bind(problem, 2, DNNL_ARG_WEIGHTS, rows),
               Bind(problem, 3, DNNL_ARG_DST, rows)},
              {}, mix);
  const std::vector steps = {score.Winner().value(), softmax.Winner().value(),
                             mix.Winner().value()};
  return {"oneDNN matmul, softmax, matmul", [steps] {
            for (const Implementation& step : steps) step.run();
          }};
}

// The graph interface, which fuses this pattern into one partition.
Implementation AttentionByGraph(const Problem& problem) {
  using dnnl::graph::logical_tensor;
  using dnnl::graph::op;
  const int64_t h = problem["H"], l = problem["L"], d = problem["D"];
  size_t id = 0;
  const auto tensor = [&](const logical_tensor::dims& extents) {
    return logical_tensor(id++, logical_tensor::data_type::f32, extents,
                          logical_tensor::layout_type::strided);
  };
  const logical_tensor::dims rows = {1, h, l, d}, square = {1, h, l, l};
  const auto q = tensor(rows), k = tensor(rows), v = tensor(rows), y = tensor(rows);
  const auto scale = tensor({1});
  const auto scores = tensor(square), scaled = tensor(square), weights = tensor(square);
  dnnl::graph::graph graph(dnnl::engine::kind::cpu);
  graph.add_op(op(id++, op::kind::MatMul, {q, k}, {scores}).set_attr(op::attr::transpose_b, true));
  graph.add_op(op(id++, op::kind::Multiply, {scores, scale}, {scaled}));
  graph.add_op(
      op(id++, op::kind::SoftMax, {scaled}, {weights}).set_attr<int64_t>(op::attr::axis, 3));
  graph.add_op(op(id++, op::kind::MatMul, {weights, v}, {y}));
  graph.finalize();
  const auto compiled = graph.get_partitions().at(0).compile({q, k, scale, v}, {y}, Engine());

  auto* factor = new (Allocate(sizeof(float))) float(1 / std::sqrt(d));
  const std::vector<dnnl::graph::tensor> inputs = {{q, Engine(), problem.Floats(0)},
                                                   {k, Engine(), problem.Floats(1)},
                                                   {scale, Engine(), factor},
                                                   {v, Engine(), problem.Floats(2)}};
  const std::vector<dnnl::graph::tensor> outputs = {{y, Engine(), problem.Floats(3)}};
  return {"oneDNN graph SDPA", [=] {
            compiled.execute(Stream(), inputs, outputs);
            Stream().wait();
          }};
}

void Attention(const Problem& problem, Contest& contest) {
  contest.Enter(AttentionByPrimitives(problem));
  contest.Enter(AttentionByGraph(problem));
}

void Enter(const Problem& problem, Contest& contest) {
  const std::map<std::string, std::function<void(const Problem&, Contest&)>> operators = {
      {"attention", Attention},
      {"attention_scores", AttentionScores},
      {"conv1d", Convolution("L", Tag::nwc, Tag::wio)},
      {"conv2d", Convolution("HW", Tag::nhwc, Tag::hwio)},
      {"conv2d_bn_relu", ConvolutionNormRelu},
      {"conv2d_nchw_relu", Convolution("HW", Tag::nchw, Tag::oihw, Then(algorithm::eltwise_relu))},
      {"conv2d_transpose", Deconvolution},
      {"conv3d", Convolution("THW", Tag::ndhwc, Tag::dhwio)},
      {"dense_gelu", DenseGelu},
      {"dense_int8", DenseInt8},
      {"depthwise", Convolution("HW", Tag::nhwc, Tag::hwio)},
      {"layer_norm", LayerNorm},
      {"matmul", Matmul(Tag::abc, Type::f32)},
      {"matmul_f16", Matmul(Tag::acb, Type::f16)},
      {"matmul_nt", Matmul(Tag::acb, Type::f32)},
      {"norm", Norm},
      {"softmax", Softmax},
  };
  const auto found = operators.find(problem.settings.at("operator"));
  if (found != operators.end()) found->second(problem, contest);
}

}  // namespace
}  // namespace hone::bench

int main(int argc, char** argv) { return hone::bench::Serve(argc, argv, hone::bench::Enter); }
