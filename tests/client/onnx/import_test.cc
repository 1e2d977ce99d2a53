#include "client/onnx/import.h"

#include <gtest/gtest.h>
#include <onnx/defs/parser.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "common/files/files.h"
#include "common/workload/parse.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// `graph` is in ONNX's text syntax.
onnx::ModelProto Model(const std::string& graph, int opset = 17) {
  const std::string text =
      absl::StrCat("<ir_version: 8, opset_import: [\"\" : ", opset, "]>", graph);
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
  return model;
}

class OnnxImportTest : public testing::Test {
 protected:
  absl::StatusOr<ImportedModel> Import(const onnx::ModelProto& model,
                                       const DimensionValues& dimensions = {}) {
    bytes_ = model.SerializeAsString();
    return ImportOnnxBytes(bytes_, "m.onnx", "", dimensions);
  }

  std::string bytes_;
};

auto Refused(const std::string& cause) {
  return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(cause));
}

std::string KeyOf(const std::string& source) { return WorkloadKey(Must(ParseWorkload(source))); }

TEST_F(OnnxImportTest, TheManualListsExactlyTheOperators) {
  const std::string page = Must(ReadText(HONE_SOURCE_DIR "/docs/operators.md", 1 << 20));
  const size_t table = page.find("| Family");
  const std::vector<std::string> parts =
      absl::StrSplit(page.substr(table, page.find("\n\n", table) - table), '`');
  std::vector<std::string> listed;
  for (size_t i = 1; i < parts.size(); i += 2) {
    for (const auto name : absl::StrSplit(parts[i], ' ')) listed.emplace_back(name);
  }
  EXPECT_THAT(listed, testing::UnorderedElementsAreArray(SupportedOperators()));
}

TEST_F(OnnxImportTest, ShapeArithmeticLeavesNoStage) {
  const ImportedModel model = Must(Import(Model(R"(g (float[n, 6, 4] x) => (float[] y)
      <int64[1] zero = {0}, int64[1] two = {2}, int64[1] rest = {-1}> {
        shape = Shape(x)
        batch = Gather(shape, zero)
        twice = Mul(batch, two)
        target = Concat<axis = 0>(twice, rest)
        y = Reshape(x, target)
      })"),
                                          {{"n", "5"}}));
  EXPECT_EQ(
      WorkloadKey(model.workload),
      KeyOf("input X: f32[5, 6, 4]\n"
            "output Y[i:10, j:12] = X[(i*12 + j) // 24, (i*12 + j) // 4 % 6, (i*12 + j) % 4]"));
  EXPECT_THAT(model.layers, ElementsAre(Field(&ModelLayer::name, "y")));
}

TEST_F(OnnxImportTest, ADivisionStaysADivisionAndASquareIsAProduct) {
  const ImportedModel model = Must(Import(Model(R"(g (float[8] x) => (float[] y)
      <float divisor = {41.0}, float two = {2.0}> {
        q = Div(x, divisor)
        e = Erf(q)
        y = Pow(e, two)
      })")));
  EXPECT_EQ(WorkloadKey(model.workload), KeyOf("input X: f32[8]\nQ[i:8] = X[i] / 41\n"
                                               "E[i:8] = erf(Q[i])\noutput Y[i:8] = E[i] * E[i]"));
}

TEST_F(OnnxImportTest, QuantisedLayersThatDifferOnlyInScalesAreEqual) {
  const auto key = [&](const char* scale, int zero) {
    return WorkloadKey(Must(Import(Model(absl::Substitute(R"(g (uint8[4, 2] x) => (uint8[] y)
        <int8[2, 2] w = {1, 2, 3, $1}, float s = {$0}, uint8 z = {$1}, int8 none = {0}> {
          y = QLinearMatMul(x, s, z, w, s, none, s, z)
        })",
                                                          scale, zero))))
                           .workload);
  };
  EXPECT_EQ(key("0.5", 3), key("0.25", 100));
}

TEST_F(OnnxImportTest, AProductOfDequantisedOperandsSumsIntegers) {
  const ImportedModel model = Must(Import(Model(R"(g (uint8[4, 2] x) => (float[] y)
      <int8[2, 2] w = {1, 2, 3, 4}, float s = {0.5}> {
        a = DequantizeLinear(x, s)
        b = DequantizeLinear(w, s)
        y = MatMul(a, b)
      })")));
  EXPECT_THAT(model.source, HasSubstr("sum[k:2](i32(Input"));
}

TEST_F(OnnxImportTest, WeightsAreNotCopied) {
  onnx::ModelProto proto = Model("g (float[4] x) => (float[] y) { y = Add(x, w) }");
  onnx::TensorProto& weights = *proto.mutable_graph()->add_initializer();
  weights.set_name("w");
  weights.set_data_type(onnx::TensorProto::FLOAT);
  weights.add_dims(4);
  weights.set_raw_data("0123456789abcdef");
  const ImportedModel model = Must(Import(proto));
  EXPECT_EQ(static_cast<const void*>(model.constants.at(0).bytes.data()),
            &bytes_[bytes_.find("0123456789abcdef")]);
}

TEST_F(OnnxImportTest, AConstantIsReadAtAnyAlignment) {
  for (size_t padding = 1; padding <= 8; ++padding) {
    onnx::ModelProto proto = Model("g (float[4] x) => (float[] y) { y = Tile(x, times) }");
    proto.set_producer_name(std::string(padding, ' '));
    onnx::TensorProto& times = *proto.mutable_graph()->add_initializer();
    times.set_name("times");
    times.set_data_type(onnx::TensorProto::INT64);
    times.add_dims(1);
    times.set_raw_data(std::string({3, 0, 0, 0, 0, 0, 0, 0}));
    EXPECT_THAT(Must(Import(proto)).workload.tensors.back().shape, ElementsAre(12));
  }
}

TEST_F(OnnxImportTest, OutputsKeepTheModelsOrder) {
  const ImportedModel model =
      Must(Import(Model("g (float[4] x) => (float[] late, float[] early, float[] x) { early = "
                        "Exp(x) late = Neg(early) }")));
  std::vector<TensorId> tensors;
  for (const ModelArgument& output : model.outputs) tensors.push_back(output.tensor);
  EXPECT_THAT(tensors, AllOf(testing::SizeIs(3), model.workload.WithRole(Role::kOutput)));
}

TEST_F(OnnxImportTest, UnsupportedNodesAreAllListedAndTheRestIsKept) {
  const ImportedModel model = Must(Import(Model(R"(g (float[4] x) => (float[] y) {
        before = Exp(x)
        angle = Bernoulli(before)
        after = Neg(angle)
        odd = Relu<novel = 1>(after)
        lost = Abs(odd)
        y = RandomUniformLike(lost)
        unused = Multinomial(x)
      })")));
  EXPECT_EQ(DescribeUnsupported(model.unsupported),
            "the model has 3 unsupported nodes:\n"
            "  Bernoulli: hone lacks this operator ('angle')\n"
            "  RandomUniformLike: hone lacks this operator ('y')\n"
            "  Relu: hone lacks its attribute 'novel' ('odd')");
  EXPECT_THAT(model.layers,
              ElementsAre(Field(&ModelLayer::name, "before"), Field(&ModelLayer::name, "after")));
}

TEST_F(OnnxImportTest, UnsupportedNodesOfOneOperatorShareALine) {
  std::string graph = "g (float[4] t0) => (float[] t200) {";
  for (int i = 0; i < 200; ++i) absl::StrAppend(&graph, " t", i + 1, " = Bernoulli(t", i, ")");
  EXPECT_EQ(DescribeUnsupported(Must(Import(Model(graph + "}"))).unsupported),
            "the model has 200 unsupported nodes:\n"
            "  Bernoulli: hone lacks this operator ('t1', 't2', 't3' and 197 more)");
}

TEST_F(OnnxImportTest, MovedHalvesStayHalvesAndArithmeticOnThemIsF32) {
  const ImportedModel model = Must(Import(Model(R"(g (float16[2, 2] x) => (float16[] y) {
        t = Transpose(x)
        p = MatMul(x, t)
        y = Sqrt(p)
      })")));
  std::vector<Type> types;
  for (const Tensor& tensor : model.workload.tensors) types.push_back(tensor.type);
  EXPECT_THAT(types, ElementsAre(Type::kF16, Type::kF16, Type::kF32, Type::kF32, Type::kF16));
}

TEST_F(OnnxImportTest, DimensionsAreNamedWithHowToBindThem) {
  onnx::ModelProto proto = Model("g (float[batch, n, ?] x) => (float[] y) { y = Exp(x) }");
  auto& type = *proto.mutable_graph()->mutable_input(0)->mutable_type()->mutable_tensor_type();
  type.mutable_shape()->mutable_dim(1)->set_dim_param("n + 1");
  EXPECT_THAT(Import(proto), Refused("as in: batch=1 'n + 1=1' x.2=1"));
  EXPECT_THAT(Import(proto, {{"bacth", "1"}}), Refused("did you mean 'batch'?"));
  EXPECT_THAT(Import(proto, {{"batch", "1.5"}}),
              Refused("batch=1.5: a dimension is a whole number"));
  const ImportedModel model = Must(Import(proto, {{"batch", "2"}, {"n + 1", "3"}, {"x.2", "4"}}));
  EXPECT_THAT(model.workload.tensors[0].shape, ElementsAre(2, 3, 4));
}

TEST_F(OnnxImportTest, NamesNeverReachTheSource) {
  onnx::ModelProto proto = Model("g (float[4] x) => (float[] y) { y = Exp(x) }");
  const std::string plain = Must(Import(proto)).source;
  const std::string name = "]\noutput \xff\x1b\xf5\x80\x80\x80";
  proto.mutable_graph()->mutable_input(0)->set_name(name);
  proto.mutable_graph()->mutable_node(0)->set_input(0, name);
  proto.mutable_graph()->mutable_node(0)->set_name(name);
  const ImportedModel model = Must(Import(proto));
  EXPECT_EQ(model.source, plain);
  EXPECT_EQ(model.layers.at(0).name, "]?output ??????");
}

TEST_F(OnnxImportTest, AnInconsistentGraphIsRefusedByNode) {
  const auto with = [&](const std::string& nodes) {
    return Import(Model("g (float[2, 3] x) => (float[] y) {" + nodes + "}"));
  };
  EXPECT_THAT(with("y = MatMul(x, x)"),
              Refused("m.onnx: node 'y' (MatMul): the shapes [2, 3] and [2, 3] do not multiply"));
  EXPECT_THAT(with("y = Exp(z)"), Refused("nothing defines 'z'"));
  EXPECT_THAT(with("y = Exp(z) z = Exp(y)"), Refused("cycle"));
  EXPECT_THAT(with("y = Exp(z) z = Exp(x)"), IsOk());
}

TEST_F(OnnxImportTest, HugeConstantsAreNotFolded) {
  const auto filled = [&](const char* extents) {
    return Import(Model(absl::Substitute(R"(g (float[1] x) => (float[] y) <int64[2] shape = {$0}> {
          zeros = ConstantOfShape(shape)
          ones = EyeLike(zeros)
          y = ReduceSum(ones)
        })",
                                         extents)));
  };
  EXPECT_THAT(Must(filled("1000000, 1000000")).constants, IsEmpty());
  EXPECT_THAT(filled("1000000000, 1000000000"), Refused("limit of 2^40 elements"));
}

TEST_F(OnnxImportTest, AFunctionThatCallsItselfIsRefused) {
  EXPECT_THAT(Import(Model(R"(g (float[4] x) => (float[] y) { y = local.F(x) }
                              <domain: "local", opset_import: ["" : 17]>
                              F (a) => (b) { b = local.F(a) })")),
              Refused("nest more than 32 deep"));
}

TEST_F(OnnxImportTest, AModelMayHaveMoreStagesThanATask) {
  std::string graph = "g (float[4] t0) => (float[] t3000) {";
  for (int i = 0; i < 3000; ++i) absl::StrAppend(&graph, " t", i + 1, " = Neg(t", i, ")");
  const ImportedModel model = Must(Import(Model(graph + "}")));
  EXPECT_EQ(model.layers.size(), 3000);
  EXPECT_THAT(ParseWorkload(model.source), Refused("too many stages"));
}

TEST_F(OnnxImportTest, ADamagedFileIsRefusedOrReadsAsAModel) {
  ASSERT_THAT(Import(Model(R"(g (float[1, 2, 5, 5] x) => (float[] y)
      <float[2, 1, 1, 2] w = {1.0, 2.0, 3.0, 4.0}, int64[2] shape = {2, -1}, int64[1] one = {1}> {
        c = Conv<group = 2, pads = [1, 1, 1, 1], strides = [2, 1]>(x, w)
        p = MaxPool<kernel_shape = [2, 2]>(c)
        r = Reshape(p, shape)
        g = Gather<axis = 1>(r, one)
        y = Softmax(g)
      })")),
              IsOk());
  for (size_t size = 0; size < bytes_.size(); ++size) {
    EXPECT_THAT(ImportOnnxBytes(bytes_.substr(0, size), "m.onnx"), Refused("truncated"));
  }
  std::mt19937 random(0);
  for (int i = 0; i < 1000; ++i) {
    std::string damaged = bytes_;
    damaged[random() % damaged.size()] = static_cast<char>(random() % (i % 2 == 0 ? 8 : 256));
    EXPECT_THAT(ImportOnnxBytes(damaged, "m.onnx"), testing::AnyOf(IsOk(), Refused("m.onnx: ")));
  }
}

}  // namespace
}  // namespace hone
