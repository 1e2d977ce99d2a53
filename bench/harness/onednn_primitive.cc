#include "bench/harness/onednn_primitive.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

namespace hone::bench {
namespace {

using dnnl::memory;

// A primitive with its arguments in the form that the C interface takes, which saves the
// allocation that the C++ one makes in every call.
class Call {
 public:
  explicit Call(dnnl::primitive primitive) : primitive_(std::move(primitive)) {}

  void Bind(int argument, const memory& value) {
    values_.push_back(value);
    arguments_.push_back({argument, value.get()});
  }

  // Binds new memory. hone's libraries keep theirs in huge pages, so oneDNN gets those too.
  memory BindNew(int argument, const memory::desc& layout) {
    constexpr size_t kHugePage = size_t{2} << 20;
    const size_t bytes = (layout.get_size() / kHugePage + 1) * kHugePage;
    void* data = std::aligned_alloc(kHugePage, bytes);
    if (data == nullptr) throw std::bad_alloc();
    owned_.emplace_back(data, std::free);
    madvise(data, bytes, MADV_HUGEPAGE);
    Bind(argument, memory(layout, Engine(), data));
    return values_.back();
  }

  void Run() const {
    dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive_.get(), Stream().get(),
                                                   arguments_.size(), arguments_.data()),
                            "a primitive failed");
  }

 private:
  dnnl::primitive primitive_;
  std::vector<std::shared_ptr<void>> owned_;
  std::vector<memory> values_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

Call Reorder(const memory& from, const memory& to) {
  Call call{dnnl::reorder(from, to)};
  call.Bind(DNNL_ARG_FROM, from);
  call.Bind(DNNL_ARG_TO, to);
  return call;
}

memory::desc LayoutOf(const dnnl::primitive_desc& descriptor, const Operand& operand) {
  return descriptor.query_md(dnnl::query::exec_arg_md, operand.argument);
}

Implementation Instantiate(const dnnl::primitive_desc& descriptor,
                           const std::vector<Operand>& operands) {
  std::string name = std::string("oneDNN ") + descriptor.impl_info_str();
  Call main{dnnl::primitive(descriptor)};
  main.BindNew(DNNL_ARG_SCRATCHPAD, descriptor.scratchpad_desc());
  std::vector<Call> calls, after;
  for (const Operand& operand : operands) {
    const memory own(operand.layout, Engine(), operand.data);
    if (!operand.free || LayoutOf(descriptor, operand) == operand.layout) {
      main.Bind(operand.argument, own);
      continue;
    }
    const memory preferred = main.BindNew(operand.argument, LayoutOf(descriptor, operand));
    if (operand.constant) {
      Reorder(own, preferred).Run();
    } else if (operand.argument == DNNL_ARG_DST) {
      after.push_back(Reorder(preferred, own));
      name += " +reorder-out";
    } else {
      calls.push_back(Reorder(own, preferred));
      name += " +reorder-in";
    }
  }
  calls.push_back(main);
  calls.insert(calls.end(), after.begin(), after.end());
  return {name, [calls] {
            for (const Call& call : calls) call.Run();
            Stream().wait();
          }};
}

// Bit i of `choice` lets the implementation choose the layout of operand i.
std::optional<std::vector<memory::desc>> Layouts(const std::vector<Operand>& operands, int choice) {
  std::vector<memory::desc> layouts;
  for (const Operand& operand : operands) {
    const bool any = (choice >> layouts.size()) & 1;
    if (any && !operand.free) return std::nullopt;
    const memory::desc& own = operand.layout;
    layouts.push_back(
        any ? memory::desc(own.get_dims(), own.get_data_type(), memory::format_tag::any) : own);
  }
  return layouts;
}

}  // namespace

const dnnl::engine& Engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

dnnl::stream& Stream() {
  static dnnl::stream stream(Engine());
  return stream;
}

void EnterPrimitive(const std::vector<Operand>& operands, const Describe& describe,
                    Contest& contest) {
  using Variant = std::pair<std::string, std::vector<memory::desc>>;
  std::vector<Variant> seen;
  for (int choice = (1 << operands.size()) - 1; choice >= 0; --choice) {
    const auto layouts = Layouts(operands, choice);
    if (!layouts) continue;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    dnnl::primitive_desc descriptor = describe(*layouts, attributes);
    if (!descriptor) continue;
    do {
      Variant variant{descriptor.impl_info_str(), {}};
      // Reference implementations take hundreds of times as long, so they are a last resort.
      if (variant.first.find("ref") != std::string::npos && !contest.empty()) continue;
      for (const Operand& operand : operands) {
        variant.second.push_back(LayoutOf(descriptor, operand));
      }
      if (std::ranges::find(seen, variant) != seen.end()) continue;
      seen.push_back(variant);
      contest.Enter(Instantiate(descriptor, operands));
    } while (descriptor.next_impl());
  }
}

}  // namespace hone::bench
