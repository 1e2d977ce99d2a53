#include "client/onnx/model_file.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <set>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/onnx/refusal.h"

namespace hone::importer {
namespace {

namespace fs = std::filesystem;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr char kDamaged[] = "this is not an ONNX model, or it is truncated or damaged";

struct TypeRow {
  const char* name;
  std::optional<Type> type;
};

// A row's position is ONNX's number for the type. Older releases of ONNX's library lack the later
// names.
constexpr TypeRow kElementTypes[] = {{"undefined"},
                                     {"float", Type::kF32},
                                     {"uint8", Type::kU8},
                                     {"int8", Type::kI8},
                                     {"uint16"},
                                     {"int16", Type::kI16},
                                     {"int32", Type::kI32},
                                     {"int64", Type::kI64},
                                     {"string"},
                                     {"bool", Type::kU8},
                                     {"float16", Type::kF16},
                                     {"double", Type::kF64},
                                     {"uint32", Type::kU32},
                                     {"uint64"},
                                     {"complex64"},
                                     {"complex128"},
                                     {"bfloat16", Type::kBF16},
                                     {"float8e4m3fn"},
                                     {"float8e4m3fnuz"},
                                     {"float8e5m2"},
                                     {"float8e5m2fnuz"},
                                     {"uint4"},
                                     {"int4"},
                                     {"float4e2m1"},
                                     {"float8e8m0"},
                                     {"uint2"},
                                     {"int2"}};

// Parses a message except for one field, and returns views of that field's values. The field holds
// the weights, which Protocol Buffers would copy.
std::vector<std::string_view> ParseExcept(int field, std::string_view bytes,
                                          google::protobuf::MessageLite& message) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  std::vector<std::string_view> found;
  std::string rest;
  for (size_t begin = 0; begin < bytes.size(); begin = input.CurrentPosition()) {
    const uint32_t tag = input.ReadTag();
    if (tag == Wire::MakeTag(field, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      int size = 0;
      Require(input.ReadVarintSizeAsInt(&size) && input.Skip(size), kDamaged);
      Require(found.size() < kMaxNodes, "it has more than $0 tensors", kMaxNodes);
      found.push_back(bytes.substr(input.CurrentPosition() - size, size));
    } else {
      Require(tag != 0 && Wire::SkipField(&input, tag), kDamaged);
      rest += bytes.substr(begin, input.CurrentPosition() - begin);
    }
  }
  Require(message.ParseFromString(rest), kDamaged);
  return found;
}

template <typename Message>
Message ParseWhole(std::string_view bytes) {
  Message message;
  Require(message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())), kDamaged);
  return message;
}

// Returns the values of a field that ONNX 1.12's library has no name for, and keeps as unknown.
template <typename Message>
std::vector<std::string> NewerField(int field, const Message& message) {
  const std::string bytes = message.SerializeAsString();
  Message others;
  const std::vector<std::string_view> values = ParseExcept(field, bytes, others);
  return {values.begin(), values.end()};
}
constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

std::string LastOf(const std::vector<std::string>& values) {
  return values.empty() ? "" : values.back();
}

// Returns the low `size` bytes of each number, one after another.
template <typename Numbers>
std::string Packed(const Numbers& numbers, size_t size) {
  std::string bytes(numbers.size() * size, '\0');
  for (int i = 0; i < numbers.size(); ++i) std::memcpy(&bytes[i * size], &numbers[i], size);
  return bytes;
}

std::string PackedElements(const onnx::TensorProto& tensor, Type type) {
  if (type == Type::kF32) return Packed(tensor.float_data(), SizeOf(type));
  if (type == Type::kF64) return Packed(tensor.double_data(), SizeOf(type));
  if (type == Type::kI64) return Packed(tensor.int64_data(), SizeOf(type));
  if (type == Type::kU32) return Packed(tensor.uint64_data(), SizeOf(type));
  return Packed(tensor.int32_data(), SizeOf(type));
}

std::string DomainOf(const std::string& name) { return name == "ai.onnx" ? "" : name; }

Declaration ReadDeclaration(const onnx::ValueInfoProto& info) {
  const onnx::TypeProto::Tensor& tensor = info.type().tensor_type();
  Declaration declaration = {info.name(), {tensor.elem_type()}};
  if (!tensor.has_shape()) return declaration;
  declaration.shape.emplace();
  for (const auto& dimension : tensor.shape().dim()) {
    declaration.shape->push_back(
        {dimension.has_dim_value() ? dimension.dim_value() : -1, Printable(dimension.dim_param())});
  }
  return declaration;
}

class FileReader {
 public:
  FileReader(const std::vector<fs::path>& folders, Storage& storage)
      : folders_(folders), storage_(storage) {}

  ModelFile ReadModel(std::string_view bytes) {
    Require(bytes.size() <= INT_MAX, "it is past ONNX's limit of 2 GiB; use external weights");
    Require(!bytes.starts_with("version https://git-lfs"),
            "this is a Git LFS pointer, not the model; run 'git lfs pull'");
    onnx::ModelProto model;
    const auto graphs = ParseExcept(onnx::ModelProto::kGraphFieldNumber, bytes, model);
    Require(graphs.size() == 1 && model.opset_import_size() > 0, kDamaged);
    ModelFile file;
    for (const auto& function : model.functions()) function_names_.insert(function.name());
    for (const auto& set : model.opset_import()) {
      if (DomainOf(set.domain()).empty()) file.opset = set.version();
    }

    onnx::GraphProto graph;
    const auto tensors = ParseExcept(onnx::GraphProto::kInitializerFieldNumber, graphs[0], graph);
    file.graph = ReadGraph(graph);
    for (const std::string_view text : tensors) {
      onnx::TensorProto tensor;
      const auto raw = ParseExcept(onnx::TensorProto::kRawDataFieldNumber, text, tensor);
      file.graph.initializers.push_back(ReadTensor(tensor, raw.empty() ? "" : raw.back()));
    }
    for (const auto& function : model.functions()) {
      const std::array key = {DomainOf(function.domain()), function.name(),
                              LastOf(NewerField(kFunctionOverloadField, function))};
      file.functions[key] = ReadFunction(function);
      for (const auto& set : function.opset_import()) {
        if (file.opset == 0 && DomainOf(set.domain()).empty()) file.opset = set.version();
      }
    }
    return file;
  }

 private:
  std::string_view Keep(std::string bytes) {
    return storage_.buffers.emplace_back(std::move(bytes));
  }

  std::string_view MapWeights(const std::string& location) {
    const std::string shown = Printable(location);
    Require(!folders_.empty(), "it has external weights, in '$0', but no folder", shown);
    constexpr char kOutside[] = "the weights file '$0' is outside the model's folder";
    const fs::path relative = fs::path(location).lexically_normal();
    Require(!relative.empty() && location.find('\0') == std::string::npos,
            "a tensor has external weights, but names no file");
    Require(relative.is_relative() && *relative.begin() != "..", kOutside, shown);
    std::error_code error;
    const fs::path path = fs::canonical(folders_[0] / relative, error);
    Require(!error, "cannot read the weights file '$0', which belongs in '$1': $2", shown,
            folders_[0].string(), error.message());
    const auto holds = [&](const fs::path& folder) {
      return std::ranges::mismatch(folder, path).in1 == folder.end();
    };
    Require(std::ranges::any_of(folders_, holds), kOutside, shown);
    Require(fs::is_regular_file(path, error), "the weights file '$0' is not a regular file", shown);
    storage_.locations.insert(relative);
    if (!storage_.files.contains(path)) {
      absl::StatusOr<Mapping> mapping = MapFile(path);
      Require(mapping.ok(), "$0", mapping.status().message());
      storage_.files.emplace(path, *std::move(mapping));
    }
    return storage_.files.at(path).bytes();
  }

  std::string_view ReadExternal(const onnx::TensorProto& tensor, uint64_t size) {
    std::map<std::string, std::string> entries = {{"offset", "0"}, {"length", absl::StrCat(size)}};
    for (const auto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
    uint64_t offset = 0;
    Require(
        absl::SimpleAtoi(entries["offset"], &offset) && absl::SimpleAtoi(entries["length"], &size),
        "the offset or length of tensor '$0' is not a number", Printable(tensor.name()));
    const std::string_view file = MapWeights(entries["location"]);
    Require(offset <= file.size() && size <= file.size() - offset,
            "the weights file '$0' is truncated: it has $1 bytes, and tensor '$2' needs $3 from "
            "byte $4",
            Printable(entries["location"]), file.size(), Printable(tensor.name()), size, offset);
    return file.substr(offset, size);
  }

  StoredTensor ReadTensor(const onnx::TensorProto& proto, std::string_view raw) {
    StoredTensor tensor = {
        proto.name(), {proto.data_type()}, {proto.dims().begin(), proto.dims().end()}, raw};
    const std::optional<Type> four_bit = tensor.type.four_bit();
    const std::optional<Type> type = four_bit ? four_bit : tensor.type.held_as();
    if (!type) return tensor;
    const int64_t elements = Elements(ShapeOf(tensor.shape));
    const size_t size = four_bit ? (elements + 1) / 2 : elements * SizeOf(*type);
    if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
      tensor.bytes = ReadExternal(proto, size);
    } else if (raw.empty()) {
      tensor.bytes = Keep(proto.has_raw_data() ? proto.raw_data() : PackedElements(proto, *type));
    }
    Require(tensor.bytes.size() == size, "tensor '$0' of shape $1 has $2 bytes of data, not $3",
            Printable(tensor.name), Show(ShapeOf(tensor.shape)), tensor.bytes.size(), size);
    return tensor;
  }

  Attribute ReadAttribute(const onnx::AttributeProto& proto) {
    Attribute attribute = {.reference = proto.ref_attr_name(),
                           .integers = {proto.ints().begin(), proto.ints().end()},
                           .reals = {proto.floats().begin(), proto.floats().end()},
                           .text = proto.s(),
                           .texts = {proto.strings().begin(), proto.strings().end()}};
    // Writers that use proto3 leave a zero out.
    if (proto.has_i() || proto.type() == onnx::AttributeProto::INT)
      attribute.integers = {proto.i()};
    if (proto.has_f() || proto.type() == onnx::AttributeProto::FLOAT) attribute.reals = {proto.f()};
    if (proto.has_t()) attribute.tensor = ReadTensor(proto.t(), "");
    if (proto.has_g()) attribute.graph = std::make_shared<Graph>(ReadGraph(proto.g()));
    return attribute;
  }

  NodeRecord ReadNode(const onnx::NodeProto& proto) {
    Require(++nodes_ <= kMaxNodes, "it is past the limit of $0 nodes", kMaxNodes);
    NodeRecord node = {proto.name(),
                       DomainOf(proto.domain()),
                       proto.op_type(),
                       {proto.input().begin(), proto.input().end()},
                       {proto.output().begin(), proto.output().end()}};
    for (const auto& attribute : proto.attribute()) {
      node.attributes[attribute.name()] = ReadAttribute(attribute);
    }
    if (function_names_.contains(node.op_type)) {
      node.overload = LastOf(NewerField(kNodeOverloadField, proto));
    }
    return node;
  }

  // This recurses, but only as deep as Protocol Buffers lets messages nest.
  Graph ReadGraph(const onnx::GraphProto& proto) {
    Graph graph;
    for (const auto& node : proto.node()) graph.nodes.push_back(ReadNode(node));
    for (const auto& tensor : proto.initializer()) {
      graph.initializers.push_back(ReadTensor(tensor, ""));
    }
    for (const auto& sparse : proto.sparse_initializer()) {
      graph.initializers.push_back({.name = sparse.values().name()});
    }
    for (const auto& info : proto.input()) graph.inputs.push_back(ReadDeclaration(info));
    for (const auto& info : proto.output()) graph.outputs.push_back(ReadDeclaration(info));
    for (const auto& info : proto.value_info()) graph.value_info.push_back(ReadDeclaration(info));
    return graph;
  }

  Function ReadFunction(const onnx::FunctionProto& proto) {
    Function function;
    for (const auto& node : proto.node()) function.body.nodes.push_back(ReadNode(node));
    for (const std::string& name : proto.input()) function.body.inputs.push_back({name});
    for (const std::string& name : proto.output()) function.body.outputs.push_back({name});
    for (const std::string& text : NewerField(kFunctionDefaultsField, proto)) {
      const auto attribute = ParseWhole<onnx::AttributeProto>(text);
      function.defaults[attribute.name()] = ReadAttribute(attribute);
    }
    return function;
  }

  const std::vector<fs::path>& folders_;
  Storage& storage_;
  std::set<std::string> function_names_;
  size_t nodes_ = 0;
};

}  // namespace

std::optional<Type> ElementType::held_as() const {
  return code >= 0 && code < std::ssize(kElementTypes) ? kElementTypes[code].type : std::nullopt;
}

Type ElementType::Supported() const {
  if (const std::optional<Type> type = held_as()) return *type;
  Support(code != 0, "hone has only dense tensors of a stated type");
  Support(code > 0 && code < std::ssize(kElementTypes), "hone lacks ONNX's type $0", code);
  throw NotSupported(absl::StrCat("hone lacks the type ", kElementTypes[code].name));
}

std::optional<Type> ElementType::four_bit() const {
  constexpr int64_t kUint4 = 21;
  constexpr int64_t kInt4 = 22;
  if (code == kUint4) return Type::kU8;
  return code == kInt4 ? std::optional(Type::kI8) : std::nullopt;
}

bool ElementType::boolean() const { return code == onnx::TensorProto::BOOL; }

ModelFile ReadModelFile(std::string_view bytes, const std::vector<fs::path>& folders,
                        Storage& storage) {
  return FileReader(folders, storage).ReadModel(bytes);
}

std::string Printable(std::string name) {
  constexpr size_t kLongest = 1024;
  if (name.size() > kLongest) name.resize(kLongest);
  std::ranges::replace_if(name, absl::ascii_iscntrl, '?');
  return std::ranges::all_of(name, absl::ascii_isascii) ? name : ValidUtf8(std::move(name));
}

}  // namespace hone::importer
