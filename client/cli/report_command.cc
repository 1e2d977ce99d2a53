#include <algorithm>
#include <string>

#include "client/cli/commands.h"
#include "client/cli/connection.h"
#include "client/cli/text.h"
#include "common/base/status.h"
#include "common/files/files.h"

namespace hone {

absl::Status ReportCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  HONE_ASSIGN_OR_RETURN(const std::string page, connection.RenderReport(options.job));
  const std::string path = options.file.empty() ? options.job + ".html" : options.file;
  HONE_ASSIGN_OR_RETURN(const PendingFile file, PendingFile::Create(path, page.size()));
  std::ranges::copy(page, file.data());
  HONE_RETURN_IF_ERROR(file.Commit());
  Print("wrote " + path);
  return absl::OkStatus();
}

}  // namespace hone
