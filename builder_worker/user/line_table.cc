#include "builder_worker/user/line_table.h"

#include <filesystem>
#include <set>

#include "absl/strings/str_cat.h"
#include "llvm/DebugInfo/DWARF/DWARFContext.h"
#include "llvm/Object/ObjectFile.h"

namespace hone {
namespace {

// A larger kernel's faults are reported without a line, so that it stays quick to build and send.
constexpr size_t kMostRows = 50'000;

std::string PlaceOf(llvm::DWARFContext& dwarf, uint64_t address, const KernelFiles& files) {
  const llvm::DIInliningInfo frames = dwarf.getInliningInfoForAddress(
      {address}, {llvm::DILineInfoSpecifier::FileLineInfoKind::RelativeFilePath});
  for (uint32_t i = 0; i < frames.getNumberOfFrames(); ++i) {
    const llvm::DILineInfo& frame = frames.getFrame(i);
    const std::string file = std::filesystem::path(frame.FileName).lexically_normal();
    if (frame.Line > 0 && (file == files.name || files.headers.contains(file))) {
      return absl::StrCat(file, ":", frame.Line);
    }
  }
  return "";
}

}  // namespace

std::vector<v1::Kernel::Line> LineTableOf(const std::string& shared_object,
                                          const KernelFiles& files) {
  auto object = llvm::object::ObjectFile::createObjectFile({shared_object, "kernel"});
  if (!object) {
    llvm::consumeError(object.takeError());
    return {};
  }
  const auto dwarf =
      llvm::DWARFContext::create(**object, llvm::DWARFContext::ProcessDebugRelocations::Ignore,
                                 nullptr, "", llvm::consumeError, llvm::consumeError);
  std::set<uint64_t> addresses;
  for (const auto& unit : dwarf->compile_units()) {
    const llvm::DWARFDebugLine::LineTable* table = dwarf->getLineTableForUnit(unit.get());
    if (table == nullptr || table->Rows.size() > kMostRows) continue;
    for (const llvm::DWARFDebugLine::Row& row : table->Rows) addresses.insert(row.Address.Address);
  }
  std::vector<v1::Kernel::Line> lines;
  for (const uint64_t address : addresses) {
    std::string place = PlaceOf(*dwarf, address, files);
    if (!lines.empty() && lines.back().place() == place) continue;
    lines.emplace_back().set_address(address);
    lines.back().set_place(std::move(place));
  }
  return lines;
}

}  // namespace hone
