#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "builder_worker/link/library.h"
#include "common/schedule/template.h"
#include "tests/support/status_matchers.h"

namespace hone {

inline KernelObject Compile(const Workload& workload, const std::string& steps,
                            const Target& target) {
  const Template fixed = Must(Template::Parse(steps, workload, target));
  return Must(CompileKernel(workload, Must(fixed.Instantiate({})), target));
}

// Builds libraries in a folder of its own.
class LibraryTest : public testing::Test {
 protected:
  LibraryTest() { HONE_CHECK(mkdtemp(folder_.data()) != nullptr); }
  ~LibraryTest() override { std::filesystem::remove_all(folder_); }

  void Write(const std::string& file, const std::string& bytes) {
    std::ofstream(folder_ + "/" + file) << bytes;
  }

  void Build(const Program& program, const std::string& name, const HeaderNotes& notes = {}) {
    const Library library = Must(BuildLibrary(program, name, notes));
    Write("lib" + name + ".so", library.shared_object);
    Write("lib" + name + ".a", library.archive);
    Write(name + ".h", library.header);
  }

  // Runs a command in the folder. $CC and $CXX are strict, and $SOURCES is this file's folder.
  bool Shell(const std::string& command) {
    const std::string line = absl::StrCat(
        "cd '", folder_,
        "' && W='-I. -Wall -Wextra -Werror' && CC=\"" HONE_CC " $W\" && CXX=\"" HONE_CXX
        " $W\" && SOURCES='" HONE_SOURCE_DIR "/tests/builder_worker/link' && ",
        command);
    return std::system(line.c_str()) == 0;
  }

  template <typename Signature>
  Signature* Function(const std::string& name, const char* suffix) {
    void* library = dlopen((folder_ + "/lib" + name + ".so").c_str(), RTLD_NOW);
    if (library == nullptr) CheckFailed(__FILE__, __LINE__, dlerror());
    return reinterpret_cast<Signature*>(dlsym(library, (name + suffix).c_str()));
  }

  std::string folder_ = testing::TempDir() + "hone-library-XXXXXX";
};

}  // namespace hone
