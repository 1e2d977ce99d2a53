#pragma once

#include <string>

#include "coordinator/request/caller.h"
#include "hone/v1/tuning.pb.h"

namespace hone {

// Sends a file in chunks that fit a gRPC client's usual limit. An empty file has one chunk.
inline void SendFile(const Caller<v1::Download>& caller, const std::string& name,
                     const std::string& data) {
  constexpr size_t kChunkBytes = 1 << 20;
  v1::Download message;
  message.mutable_chunk()->set_name(name);
  for (size_t start = 0; start == 0 || start < data.size(); start += kChunkBytes) {
    message.mutable_chunk()->set_data(data.substr(start, kChunkBytes));
    caller.send(message);
  }
}

}  // namespace hone
