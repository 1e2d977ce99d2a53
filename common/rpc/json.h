#pragma once

#include <google/protobuf/message.h>

#include <string>

namespace hone {

// The JSON has `snake_case` names and default values.
std::string JsonOf(const google::protobuf::Message& message);

// `text`, which is UTF-8, in quotes.
std::string JsonOf(const std::string& text);

}  // namespace hone
