/* Loads the libraries of two_libraries.c as Python would, and unloads them in either order. Its
 * argument is the number of threads that their pool should have. */

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) \
  if (!(condition)) printf("line %d: %s\n", __LINE__, #condition), exit(1)

enum { kSize = 1000 };

struct Loaded {
  const char* name;
  char path[32];
  void* library;
  void* kernel;
};

static void* Function(const struct Loaded* loaded, const char* suffix) {
  char symbol[64];
  snprintf(symbol, sizeof symbol, "%s_%s", loaded->name, suffix);
  return dlsym(loaded->library, symbol);
}

static struct Loaded Load(const char* name) {
  static float w[kSize] = {[kSize - 1] = 2};
  const void* constants[] = {w};
  struct Loaded loaded = {.name = name};
  snprintf(loaded.path, sizeof loaded.path, "./lib%s.so", name);
  loaded.library = dlopen(loaded.path, RTLD_NOW | RTLD_LOCAL);
  EXPECT(loaded.library != NULL);
  loaded.kernel = ((void* (*)(const void* const*))Function(&loaded, "create_from"))(constants);
  return loaded;
}

static void Run(const struct Loaded* loaded) {
  float x[kSize] = {[kSize - 1] = 4};
  float y[kSize] = {0};
  void* arguments[] = {x, y};
  EXPECT(((int (*)(void*, void* const*))Function(loaded, "run_with"))(loaded->kernel, arguments) ==
         0);
  EXPECT(y[0] == 1 && y[kSize - 1] == 9);
}

static void Unload(const struct Loaded* loaded) {
  ((void (*)(void*))Function(loaded, "destroy"))(loaded->kernel);
  dlclose(loaded->library);
  EXPECT(dlopen(loaded->path, RTLD_NOW | RTLD_NOLOAD) == NULL);
}

/* A joined thread is still listed for a moment. */
static int SettlesAt(size_t pool_threads) {
  for (int attempt = 0; attempt < 2000; ++attempt, usleep(1000)) {
    glob_t tasks;
    glob("/proc/self/task/*", 0, NULL, &tasks);
    const size_t count = tasks.gl_pathc;
    globfree(&tasks);
    if (count == pool_threads + 1) return 1;
  }
  return 0;
}

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  const size_t threads = strtoul(argv[1], NULL, 10);
  for (int leaving = 0; leaving < 2; ++leaving) {
    const struct Loaded both[] = {Load("first"), Load("second")};
    Run(&both[0]);
    Run(&both[1]);
    EXPECT(SettlesAt(threads));

    const pid_t child = fork();
    if (child == 0) {
      Run(&both[leaving]);
      EXPECT(SettlesAt(threads));
      exit(0);
    }
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);

    Unload(&both[leaving]);
    Run(&both[1 - leaving]);
    EXPECT(SettlesAt(threads));
    Unload(&both[1 - leaving]);
    EXPECT(SettlesAt(0));
  }
  return 0;
}
