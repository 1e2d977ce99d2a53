#include "common/workload/workload.h"

#include <openssl/sha.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/index/facts.h"
#include "common/workload/dependence.h"
#include "common/workload/recurrence.h"
#include "common/workload/sizes.h"
#include "common/workload/sparse.h"
#include "common/workload/user_kernel.h"

namespace hone {
namespace {

// Stored records are found by key. Whatever changes the hashed text must keep the old text for
// every workload that could be written before.
constexpr char kKeyVersion[] = "hone workload 1\n";

const char* RoleName(Role role) {
  static constexpr const char* kNames[] = {"input", "const", "stage", "output"};
  return kNames[static_cast<size_t>(role)];
}

std::string LengthStructure(const Axis& axis) {
  return axis.Length().ToString([](Var /*none*/) { return std::string(); });
}

std::string DescribeStructure(const Workload& workload, TensorId id) {
  const Tensor& tensor = workload.tensors[id];
  std::vector<std::string> shape;
  for (const Axis& axis : tensor.Axes()) shape.push_back(LengthStructure(axis));
  std::string text = absl::StrCat(RoleName(tensor.role), " ", std::string(TypeName(tensor.type)),
                                  "[", absl::StrJoin(shape, ","), "]");
  if (tensor.range) {
    absl::StrAppend(&text, " in ", absl::Hex(std::bit_cast<uint64_t>(tensor.range->low)), " ",
                    absl::Hex(std::bit_cast<uint64_t>(tensor.range->high)));
  }
  if (!tensor.stage) return tensor.is_cold ? text + " cold" : text;
  const Stage& stage = *tensor.stage;
  if (stage.reduction) absl::StrAppend(&text, " reduce ", std::string(OpName(*stage.reduction)));
  for (size_t axis = tensor.rank(); axis < stage.axes.size(); ++axis) {
    absl::StrAppend(&text, " ", LengthStructure(stage.axes[axis]));
  }
  if (stage.step) {
    absl::StrAppend(&text, " step ", stage.step->axis, " from ", RecurrenceOf(workload, id)->first);
  }
  return absl::StrCat(text, " = ", StructureOf(*stage.body));
}

// A user's kernel may make any use of its files and parameters, so all of them count.
std::string DescribeUserKernel(const Workload& workload) {
  const KernelFiles& files = workload.user_kernel->files;
  std::string text = absl::StrCat("kernel ", LanguageName(files.language), " ", files.text.size(),
                                  "\n", files.text);
  for (const auto& [path, header] : files.headers) {
    absl::StrAppend(&text, "header ", path, "\n", header.size(), "\n", header);
  }
  for (const auto& [name, value] : workload.params) absl::StrAppend(&text, name, "=", value, "\n");
  return text;
}

// Indices, conditions and casts are not arithmetic on the data.
double CountArithmetic(const ExprNode& node) {
  if (node.kind != ExprNode::Kind::kOperation || node.type == Type::kBool) return 0;
  if (node.op == Op::kSelect) {
    return std::max(CountArithmetic(*node.operands[1]), CountArithmetic(*node.operands[2]));
  }
  double count = node.op == Op::kCast ? 0 : 1;
  for (const Expr& operand : node.operands) count += CountArithmetic(*operand);
  return count;
}

double OperationsOf(const Tensor& tensor) {
  if (!tensor.stage) return 0;
  return (CountArithmetic(*tensor.stage->body) + (tensor.stage->reduction ? 1 : 0)) *
         CountTerms(tensor);
}

}  // namespace

Axis Axis::Of(std::string name, const Index& length) {
  if (length.AsConstant()) return {std::move(name), length.constant()};
  return {std::move(name), std::max<int64_t>(Facts().RangeOf(length).high, 1), length};
}

std::vector<Axis> Tensor::Axes() const {
  std::vector<Axis> axes;
  for (int axis = 0; axis < rank(); ++axis) {
    axes.push_back({.extent = shape[axis]});
    if (!Length(axis).AsConstant()) axes.back().length = lengths[axis];
  }
  return axes;
}

void Tensor::SetShape(std::span<const Axis> axes) {
  shape.clear();
  lengths.clear();
  for (const Axis& axis : axes) {
    shape.push_back(axis.extent);
    lengths.push_back(axis.Length());
  }
  if (std::ranges::none_of(lengths, &Index::HasSizes)) lengths.clear();
}

int64_t Tensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

int64_t Tensor::bytes() const { return elements() * SizeOf(type); }

std::vector<TensorId> Workload::WithRole(Role role) const {
  std::vector<TensorId> ids;
  for (TensorId id = 0; id < std::ssize(tensors); ++id) {
    if (tensors[id].role == role) ids.push_back(id);
  }
  return ids;
}

Workload WithCanonicalNames(const Workload& workload) {
  if (workload.user_kernel) return workload;
  Workload renamed{
      .tensors = workload.tensors, .sizes = workload.sizes, .appends = workload.appends};
  for (size_t i = 0; i < renamed.sizes.size(); ++i) renamed.sizes[i].name = absl::StrCat("S", i);
  for (size_t id = 0; id < renamed.tensors.size(); ++id) {
    Tensor& tensor = renamed.tensors[id];
    tensor.name = absl::StrCat("T", id);
    if (!tensor.stage) continue;
    // An axis has one letter, so that a digit after it can number the parts of a split loop.
    char letter = 'a';
    for (Axis& axis : tensor.stage->axes) axis.name = letter++;
    if (tensor.stage->step) tensor.stage->axes[tensor.stage->step->axis].name = "z";
  }
  return renamed;
}

std::string WorkloadKey(const Workload& workload) {
  std::string text = kKeyVersion;
  for (const Size& size : workload.sizes) {
    absl::StrAppend(&text, "size ", size.low, " ", size.high, "\n");
    if (size.decided_by) absl::StrAppend(&text, "decided by ", *size.decided_by, "\n");
  }
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    absl::StrAppend(&text, DescribeStructure(workload, id), "\n");
  }
  for (const auto& [state, rows, whole] : workload.appends) {
    absl::StrAppend(&text, "append ", state, " ", rows, " ", whole, "\n");
  }
  if (workload.user_kernel) text += DescribeUserKernel(workload);
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest);
}

double CountOperations(const Workload& workload) {
  if (!workload.sizes.empty()) return CountOperations(AtPoint(workload, MainPoint(workload)));
  const std::vector<bool> needed = NeededTensors(workload);
  const std::vector<bool> constant = ConstantTensors(workload);
  double total = 0;
  for (size_t id = 0; id < needed.size(); ++id) {
    if (needed[id] && !constant[id]) total += OperationsOf(workload.tensors[id]);
  }
  return total;
}

double CountAllOperations(const Workload& workload) {
  double total = 0;
  for (const Tensor& tensor : workload.tensors) total += OperationsOf(tensor);
  return total;
}

}  // namespace hone
