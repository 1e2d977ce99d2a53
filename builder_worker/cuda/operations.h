#pragma once

#include <span>
#include <string>

#include "common/value/value.h"

// These functions spell the language's scalar types, constants and operations in C++, using what
// Prelude() defines. Types keep the language's names.
namespace hone::cuda {

std::string TypeText(Type type);

std::string ConstantText(const ValueNode& constant);

// Here and below, operands must be names, not compound expressions. The returned expression may
// have a wider type, and is right only once it initialises a variable of the result's type.
std::string CastText(const std::string& operand, Type from, Type to);

// Returns the expression for any Op but kCast. `type` is the type of the last operand.
std::string OperationText(Op op, Type type, std::span<const std::string> operands);

}  // namespace hone::cuda
