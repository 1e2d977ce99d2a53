#include "coordinator/request/inputs.h"

#include <map>
#include <string>

#include "absl/strings/str_join.h"
#include "coordinator/request/ids.h"

namespace hone {

std::shared_ptr<const v1::Inputs> InputsForRunners(InputMap inputs) {
  if (inputs.empty()) return nullptr;
  std::map<std::string, std::string> digests;
  for (const auto& [name, data] : inputs) digests[name] = Digest(data.elements());
  auto message = std::make_shared<v1::Inputs>();
  message->set_digest(Digest(absl::StrJoin(digests, " ", absl::PairFormatter("="))));
  message->mutable_tensors()->swap(inputs);
  return message;
}

}  // namespace hone
