#pragma once

#include <google/protobuf/message.h>

namespace hone {

// Prints one line on standard output, with snake_case names and default values. Equal messages give
// equal lines.
void PrintJson(const google::protobuf::Message& message);

}  // namespace hone
