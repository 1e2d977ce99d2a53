#pragma once

#include <string>
#include <vector>

#include "client/onnx/import.h"
#include "client/onnx/model_file.h"

namespace hone::importer {

// Gives each node to its operator. Functions are inlined, and so are branches whose conditions
// are known.
ImportedModel ImportGraph(const ModelFile& file, const DimensionValues& dimensions,
                          const ArgumentChanges& changes, Storage& storage);

std::vector<std::string> OperatorNames();

}  // namespace hone::importer
