#pragma once

#include <span>
#include <string>

#include "common/plan/core/value.h"

// The language's scalars as C++ expressions, in terms of Prelude(). Types have the language's
// names.
namespace hone::cuda {

std::string TypeText(Type type);

std::string ConstantText(const ValueNode& constant);

// Here and below, operands are names. The result is right once it initialises a variable of its
// type.
std::string CastText(const std::string& operand, Type from, Type to);

// Any Op but kCast. `type` is that of the last operand.
std::string OperationText(Op op, Type type, std::span<const std::string> operands);

}  // namespace hone::cuda
