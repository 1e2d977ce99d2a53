#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/base/check.h"

namespace hone {

class ScratchFolder {
 public:
  ScratchFolder() : path_(std::filesystem::temp_directory_path() / "hone-test-XXXXXX") {
    HONE_CHECK(mkdtemp(path_.data()) != nullptr);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// A real server of its own, on a Unix socket in a scratch folder.
class PostgresServer {
 public:
  PostgresServer() {
    std::filesystem::permissions(folder_.path(), std::filesystem::perms::all);
    Run("initdb --no-sync --auth=trust --username=hone --no-locale --encoding=UTF8 data");
    Control("start");
  }
  ~PostgresServer() { Control("stop"); }

  // The URL of a new, empty database.
  std::string NewDatabase() {
    const std::string name = absl::StrCat("test", ++databases_);
    Run(absl::StrCat("createdb --username=hone --host=\"$PWD\" ", name));
    return absl::StrCat("postgresql://hone@/", name, "?host=", folder_.path());
  }

  // "start", "stop" or "restart". It stops as in a crash.
  void Control(const char* action) const {
    Run(
        absl::StrCat("pg_ctl --pgdata=data --log=log --mode=immediate --wait --options=\"-k $PWD "
                     "-h '' -F\" ",
                     action));
  }

 private:
  // PostgreSQL refuses to run as root.
  void Run(const std::string& command) const {
    const std::string line =
        absl::StrCat("cd '", folder_.path(), "' && ", geteuid() == 0 ? "runuser -u nobody -- " : "",
                     "\"$(pg_config --bindir)\"/", command, " >/dev/null");
    HONE_CHECK(std::system(line.c_str()) == 0);
  }

  ScratchFolder folder_;
  int databases_ = 0;
};

}  // namespace hone
