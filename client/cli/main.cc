// The `hone` command: its flags, help and exit statuses.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/options.h"
#include "common/files/database_location.h"
#include "common/files/files.h"
#include "common/rpc/channel.h"
#include "common/workload/source.h"
#include "common/workload/user_kernel.h"

namespace hone {
namespace {

enum ExitStatus : uint8_t { kDone = 0, kFailed = 1, kBadInput = 2, kNoRecord = 3 };

constexpr const char* kFooter = R"(Examples:
  hone tune matmul M=512 N=512 K=512 --time 30s
  hone build matmul M=512 N=512 K=512 -o out --name gemm
  hone tune --help

Exit status: 0 done, 1 failed, 2 bad input or usage, 3 no record.)";

// Adds the flags of one command, which write to `options`.
class Flags {
 public:
  Flags(CLI::App* app, Options* options) : app_(app), options_(options) {}

  Flags& Workload(bool required = true) {
    Text("WORKLOAD", "", options_->workload,
         "A .hone, .onnx, .c, .cc or .cu file, a name from `hone ops`, or an einsum such as "
         "'ij,jk->ik'")
        ->required(required);
    Pairs("NAME=VALUE", "", options_->params, "Sets a parameter, or a model's symbolic dimension")
        ->allow_extra_args();
    Pairs("--state", "INPUT=OUTPUT", options_->states,
          "Keeps a model's cache between calls, as in 'past.*=present.*'");
    Text("--last", "DIMENSION", options_->last,
         "A model's outputs keep only their last position along it");
    Texts("--shape", "70x30", options_->shapes, "Of an einsum's operand; one for each");
    Text("--type", "TYPE", options_->type, "Of an einsum's operands (default: f32)");
    return Switch("--formula", options_->formula,
                  "Of a .c, .cc or .cu file: take its formula, for hone's own kernel");
  }

  Flags& RealData() {
    Pairs("--input", "NAME=FILE", options_->inputs, "A .npy file, in place of drawn data");
    return *this;
  }

  Flags& Target(bool several = false) {
    const auto read = [several, &targets = options_->targets](const std::vector<std::string>& all) {
      if (!several && all.size() > 1)
        throw CLI::ValidationError("only `tune` takes a second --target");
      targets = all;
    };
    app_->add_option_function<std::vector<std::string>>(
            "--target", read, "cpu (default), cuda, cpu:MODEL, cuda:sm_NN or a record's target")
        ->type_name("TARGET")
        ->allow_extra_args(false);
    Number("--threads", options_->threads, "Threads of a CPU kernel (default: all cores)");
    Text("--cache", "MODE", options_->cache,
         "What stays in cache (default: warm; for a model, model)")
        ->check(CLI::IsMember({"warm", "cold", "model"}));
    Text("--math", "LEVEL", options_->math,
         "How far arithmetic may stray, for speed (default: ieee)")
        ->check(CLI::IsMember({"ieee", "fast", "tf32", "bf16"}));
    Texts("--place", "GLOB=TARGET", options_->placements, "Puts a model's layers on this target");
    return *this;
  }

  Flags& Only() {
    Texts("--only", "GLOB", options_->only, "Only a model's tasks that have such a layer");
    return *this;
  }

  Flags& Nearest() {
    return Switch("--nearest", options_->nearest, "With no record, take a near target's");
  }

  Flags& Schedule(const std::string& help) {
    CLI::Option* schedule = Texts("--schedule", "[GLOB=]FILE", options_->schedules, help);
    Text("--record", "ID", options_->record, "Likewise, this record's schedule")
        ->excludes(schedule);
    Pairs("--knob", "NAME=VALUE", options_->knobs, "Holds one of the schedule's knobs at a value");
    return *this;
  }

  Flags& Kernel() {
    return Target()
        .Nearest()
        .Schedule("A schedule or template in place of the best, or `default`")
        .Switch("--strict", options_->strict, "With no record, fail and do not use the default");
  }

  Flags& Budget() {
    Number("--trials", options_->trials, "Stop after this many new trials for each target");
    Duration("--time", options_->time, "Stop after this long (with neither: when gains stop)");
    Text("--search", "NAME", options_->search, "The search strategy");
    app_->add_option_function<std::string>(
            "--seed",
            [&seed = options_->seed](const std::string& text) {
              if (!absl::SimpleAtoi(text, &seed.emplace())) {
                throw CLI::ValidationError("--seed", "'" + text + "' is not a whole number from 0");
              }
            },
            "Seeds the search (default: a new seed for each job)")
        ->type_name("N");
    Number("--priority", options_->priority, "On a cluster, higher goes first (default: 0)",
           std::numeric_limits<int>::min());
    return Switch("--detach", options_->detach, "Print the job's id and leave it to the cluster");
  }

  Flags& Timing() {
    Text("--runner", "NAME", options_->runner, "Measure on this runner only");
    Number("--repeats", options_->repeats, "The fewest timed samples of a kernel");
    Duration("--min-time", options_->min_time, "The least time to spend on those samples");
    Duration("--run-timeout", options_->run_timeout, "The limit for one call of a kernel");
    Duration("--compile-timeout", options_->compile_timeout, "The limit for compiling a kernel");
    return Reconnect();
  }

  Flags& Reconnect() {
    Duration("--reconnect", options_->reconnect, "Wait this long for a lost cluster (default: 5m)");
    return *this;
  }

  Flags& Job() {
    Text("JOB", "", options_->job, "An id from `hone jobs`")->required();
    return *this;
  }

  Flags& Services(MissingDatabase missing_db) {
    app_->preparse_callback([options = options_, missing_db](size_t /*arguments*/) {
      options->missing_db = missing_db;
    });
    CLI::Option* server = Text("--server", "HOST:PORT", options_->server,
                               "Use this cluster, not private services ($HONE_SERVER)");
    Text("--db", "PATH_OR_URL", options_->db,
         "Their store ($HONE_DB; default: $XDG_DATA_HOME/hone/hone.db)")
        ->excludes(server);
    app_->add_flag_callback("--insecure", TrustOtherUsers, kInsecureHelp);
    return Switch("-v,--verbose", options_->verbose, "Show the private services' logs");
  }

  Flags& MissingDb() {
    const std::map<std::string, MissingDatabase> names = {{"create", MissingDatabase::kCreate},
                                                          {"empty", MissingDatabase::kEmpty},
                                                          {"refuse", MissingDatabase::kRefuse}};
    app_->add_option_function<std::string>("--missing-db",
                                           [names, options = options_](const std::string& name) {
                                             options->missing_db = names.at(name);
                                           })
        ->check(CLI::IsMember(names));
    return *this;
  }

  Flags& Hidden() {
    app_->group("");
    return *this;
  }

  Flags& Json() { return Switch("--json", options_->json, "Print one JSON object a line"); }

  Flags& Switch(const std::string& name, bool& value, const std::string& help) {
    app_->add_flag(name, value, help);
    return *this;
  }

  CLI::Option* Text(const std::string& name, const std::string& type, std::string& value,
                    const std::string& help) {
    return app_->add_option(name, value, help)->type_name(type)->check([](const std::string& text) {
      return text.empty() ? "the value is empty" : "";
    });
  }

  // Adds a flag that may be repeated.
  CLI::Option* Texts(const std::string& name, const std::string& type,
                     std::vector<std::string>& values, const std::string& help) {
    const auto read = [name, &values](const std::vector<std::string>& texts) {
      if (std::ranges::count(texts, "") > 0) throw CLI::ValidationError(name, "the value is empty");
      values = texts;
    };
    return app_->add_option_function<std::vector<std::string>>(name, read, help)
        ->type_name(type)
        ->allow_extra_args(false);
  }

  void Number(const std::string& name, int& value, const std::string& help, int least = 1) {
    const auto read = [name, least, &value](const std::string& text) {
      if (absl::SimpleAtoi(text, &value) && value >= least) return;
      throw CLI::ValidationError(
          name, absl::StrFormat("'%s' is not a whole number from %d to %d", text, least,
                                std::numeric_limits<int>::max()));
    };
    app_->add_option_function<std::string>(name, read, help)->type_name("N");
  }

  CLI::Option* Pairs(const std::string& name, const std::string& type, Assignments& pairs,
                     const std::string& help) {
    const auto read = [form = type.empty() ? name : name + " " + type,
                       &pairs](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) {
        const size_t equals = text.find('=');
        if (equals == 0 || equals >= text.size() - 1 || text.empty()) {
          throw CLI::ValidationError("expected " + form + ", not '" + text + "'");
        }
        if (!pairs.emplace(text.substr(0, equals), text.substr(equals + 1)).second) {
          throw CLI::ValidationError("'" + text.substr(0, equals) + "' is given twice");
        }
      }
    };
    return app_->add_option_function<std::vector<std::string>>(name, read, help)
        ->type_name(type)
        ->allow_extra_args(false);
  }

 private:
  void Duration(const std::string& name, absl::Duration& value, const std::string& help) {
    const auto read = [name, &value](const std::string& text) {
      if (!absl::ParseDuration(text, &value) || value <= absl::ZeroDuration() ||
          value == absl::InfiniteDuration()) {
        throw CLI::ValidationError(
            name, "'" + text + "' is not a positive time with a unit, such as 50ms, 30s or 1h30m");
      }
    };
    app_->add_option_function<std::string>(name, read, help)->type_name("TIME");
  }

  CLI::App* app_;
  Options* options_;
};

using Command = absl::Status (*)(const Options&);

// Parsing a command line sets `chosen`.
void AddCommands(CLI::App& app, Options& options, Command& chosen) {
  using enum MissingDatabase;
  const auto add = [&](const char* name, Command command, const char* help) {
    CLI::App* added = app.add_subcommand(name, help)->group("Commands")->footer("");
    added->callback([command, &chosen] { chosen = command; });
    return Flags(added, &options);
  };

  add("tune", TuneCommand, "Search for the fastest correct kernel")
      .Workload()
      .Only()
      .RealData()
      .Budget()
      .Target(/*several=*/true)
      .Schedule("Search within this template; the stages that it leaves out are generated")
      .Timing()
      .Services(kCreate)
      .Json();

  Flags best = add("best", BestCommand, "Print the best confirmed record").Workload();
  best.Number("--top", options.top, "Also the next fastest schedules, this many in all");
  best.Only().Target().Nearest().Services(kEmpty).Json();

  Flags bests = add("bests", BestsCommand, "List all that has a best, by name, newest first");
  bests
      .Texts("WORD", "", options.words, "Only those with it in their name, shapes, target or owner")
      ->allow_extra_args();
  bests.Services(kRefuse).Json();

  Flags build = add("build", BuildCommand, "Write libNAME.so, libNAME.a and NAME.h").Workload();
  build.Text("-o,--output", "DIR", options.folder, "The folder to write them in (default: .)");
  build.Text("--name", "NAME", options.name, "A C identifier (default: the workload's name)");
  build.RealData().Kernel().Services(kEmpty).Json();

  Flags run = add("run", RunCommand, "Run the kernel on .npy files, on this machine").Workload();
  run.Pairs("--input", "NAME=FILE", options.inputs,
            "The data of an input, an inout or a const; one for each");
  run.Pairs("--output", "NAME=FILE", options.outputs, "Where to write an output; at least one");
  run.Pairs("--at", "NAME=VALUE", options.at, "The value of a size that no input's shape shows");
  run.Switch("--time-layers", options.time_layers, "Also print the time of each layer");
  run.Switch("--compare", options.compare, "Also print how far each output is from --math ieee's");
  run.Kernel().Services(kEmpty).Json();

  Flags measure = add("measure", MeasureCommand, "Build, check and time one schedule").Workload();
  measure.Pairs("--at", "NAME=VALUE", options.at, "Time it at this value of a size");
  measure.RealData()
      .Target()
      .Nearest()
      .Schedule("A schedule or template in place of the best, or `default`")
      .Timing()
      .Services(kCreate)
      .Json();

  Flags space = add("space", SpaceCommand, "List the templates that `tune` searches").Workload();
  space.Number("--template", options.template_number, "Only this one, ready to save and edit");
  space.Only().Target().Schedule("The space within this template").Services(kEmpty).Json();

  Flags show = add("show", ShowCommand, "Print a kernel as schedule, loops, llvm, asm or cuda");
  show.Text("FORM", "", options.form, "What to print")
      ->required()
      ->check(CLI::IsMember({"schedule", "loops", "llvm", "asm", "cuda"}));
  show.Workload().Only().Kernel().Services(kEmpty);

  Flags tasks = add("tasks", TasksCommand, "List a model's distinct tasks").Workload().Only();
  tasks.Switch("--source", options.source, "Print each as a .hone file");
  tasks.Target()
      .Schedule("Layers with a schedule of their own are tasks apart")
      .Services(kEmpty)
      .Json();

  add("ops", OpsCommand, "List the built-in workloads and their parameters")
      .Services(kEmpty)
      .Json();
  add("jobs", JobsCommand, "List jobs, newest first").Services(kRefuse).Json();
  add("watch", WatchCommand, "Follow a job until it ends")
      .Job()
      .Reconnect()
      .Services(kRefuse)
      .Json();
  add("cancel", CancelCommand, "End a job and keep its results").Job().Services(kRefuse).Json();

  Flags report = add("report", ReportCommand, "Write a job's charts as one HTML page").Job();
  report.Text("-o,--output", "FILE", options.file, "Where to write it (default: JOB.html)");
  report.Services(kRefuse);

  add("runners", RunnersCommand, "List runners and builders").Services(kEmpty).Json();
  add("targets", TargetsCommand, "List the targets that have records").Services(kRefuse).Json();

  Flags records = add("records", RecordsCommand, "List trials; --json makes an export");
  records.Workload(/*required=*/false).Text("--job", "JOB", options.job, "Only this job's");
  records.Text("--record", "ID", options.record, "Only this one");
  records.Only().Target().Services(kRefuse).Json();

  Flags import = add("import", ImportCommand, "Store the records of an export");
  import.Text("FILE", "", options.file, "From `hone records --json`; - is standard input")
      ->required();
  import.Services(kCreate).Json();

  add("doctor", DoctorCommand, "Say what this host can tune, and what would disturb it").Json();

  add("serve", ServeCommand, "")
      .Hidden()
      .MissingDb()
      .Target(/*several=*/true)
      .Switch("--workers", options.workers, "");
  Flags resolve = add("resolve", ResolveCommand, "").Hidden().Workload().Json();
  resolve.Text("--output", "FILE", options.file, "");
}

// Names an argument that CLI11 did not recognise, and suggests the nearest command or flag of
// `app`.
std::string DescribeUnknown(const CLI::App& app, const std::string& argument) {
  std::vector<std::string> known;
  std::string kind = "argument";
  if (argument.starts_with('-')) {
    kind = "flag";
    for (const CLI::Option* option : app.get_options()) known.push_back(option->get_name());
  } else if (app.get_parent() == nullptr) {
    kind = "command";
    const auto is_listed = [](const CLI::App* command) { return !command->get_group().empty(); };
    for (const CLI::App* command : app.get_subcommands(is_listed))
      known.push_back(command->get_name());
  }
  const std::string word = argument.substr(0, argument.find('='));
  return "unknown " + kind + " '" + word + "'" + SuggestName(word, known);
}

// An unknown flag is reported before any other error, since its value may have caused that error.
int RefuseUsage(const CLI::App& app, const CLI::ParseError& error) {
  const bool has_command = !app.get_subcommands().empty();
  const CLI::App& command = has_command ? *app.get_subcommands().front() : app;
  const std::vector<std::string> unknown = command.remaining();
  std::string cause = unknown.empty() ? error.what() : DescribeUnknown(command, unknown.front());
  if (has_command && !app.remaining().empty()) cause = "flags go after the command";
  absl::FPrintF(stderr, "hone: %s\nSee `hone %s--help`.\n", cause,
                has_command ? command.get_name() + " " : "");
  return kBadInput;
}

// Giving --server or --db overrides both $HONE_SERVER and $HONE_DB.
void ChooseServices(Options& options) {
  if (!options.server.empty()) {
    options.service_flags = {"--server", options.server};
  } else if (!options.db.empty()) {
    // These flags are printed in hints, and a URL may hold a password.
    options.service_flags = {"--db", NamesDatabaseServer(options.db) ? "URL" : options.db};
  } else {
    if (const char* server = secure_getenv("HONE_SERVER")) options.server = server;
    if (const char* db = secure_getenv("HONE_DB")) options.db = db;
  }
}

// The protocol carries only UTF-8. The names of files may be any bytes.
void CheckEncoding(const Options& options) {
  std::vector<std::string> texts = options.targets;
  texts.insert(texts.end(),
               {options.runner, options.search, options.job, options.record, options.name});
  texts.insert(texts.end(), options.words.begin(), options.words.end());
  for (const Assignments* pairs : {&options.params, &options.knobs, &options.at}) {
    for (const auto& [name, value] : *pairs) texts.push_back(name + "=" + value);
  }
  for (const std::string& text : texts) {
    const std::string valid = ValidUtf8(text);
    if (valid != text) throw CLI::ValidationError("'" + valid + "' is not UTF-8");
  }
}

int Main(int argc, char** argv) {
  CLI::App app(
      "Finds the fastest correct kernel for a tensor computation, and ships it as a library.",
      "hone");
  app.set_version_flag("--version", "hone " HONE_VERSION);
  app.footer(kFooter)->require_subcommand(1);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  Options options;
  Command command = nullptr;
  AddCommands(app, options, command);
  if (argc == 1) {
    absl::FPrintF(stderr, "%s", app.help());
    return kBadInput;
  }
  try {
    app.parse(argc, argv);
    CheckEncoding(options);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    return RefuseUsage(app, error);
  }
  ChooseServices(options);
  if (LanguageOfFile(options.workload) == Language::kCuda && options.targets.empty() &&
      command != RecordsCommand) {
    options.targets = {"cuda"};
  }

  absl::Status status = command(options);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    status.Update(absl::InternalError("cannot write all of standard output"));
  }
  if (status.ok()) return kDone;
  absl::FPrintF(stderr, "hone: %s\n", status.message());
  if (absl::IsInvalidArgument(status)) return kBadInput;
  return absl::IsNotFound(status) ? kNoRecord : kFailed;
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) { return hone::Main(argc, argv); }
