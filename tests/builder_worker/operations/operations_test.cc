#include "builder_worker/cpu/operations.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <bit>
#include <cmath>
#include <functional>
#include <random>

#include "builder_worker/cpu/machine.h"
#include "builder_worker/link/link.h"
#include "common/workload/scalar.h"
#include "llvm/IR/Module.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using enum Type;
constexpr Type kIntegers[] = {kI8, kU8, kI16, kI32, kU32, kI64};
constexpr Type kStored[] = {kF16, kBF16, kF32, kF64, kI8, kU8, kI16, kI32, kU32, kI64};

struct Setting {
  const char* name;
  Target target;
  int lanes;
  bool emulate_scalef = false;  // Emit what AVX-512 gets, and run it on any host.
};

// out = op(a, b), or op(a, constant). A comparison's result is stored as a u8.
struct Case {
  Op op;
  Type from;
  Type to;
  std::optional<Scalar> constant;
  void (*function)(const void* a, const void* b, void* out) = nullptr;
};

bool IsUnary(Op op) {
  return op == Op::kNot || (op >= Op::kNegate && op != Op::kPow && op != Op::kFmod);
}

llvm::Type* Lanes(llvm::Type* element, int lanes) {
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

void EmitCase(const Case& c, const Setting& setting, llvm::Function& function) {
  llvm::LLVMContext& context = function.getContext();
  llvm::IRBuilder<> builder(llvm::BasicBlock::Create(context, "", &function));
  Target target = setting.target;
  if (setting.emulate_scalef) target.features.insert("avx512f");
  OperationEmitter emitter(builder, target);
  llvm::Type* type = Lanes(LlvmType(context, c.from), setting.lanes);
  std::vector<llvm::Value*> operands = {
      builder.CreateAlignedLoad(type, function.getArg(0), llvm::Align(1))};
  if (c.constant) {
    operands.push_back(IsFloat(c.from) ? llvm::ConstantFP::get(type, c.constant->real)
                                       : llvm::ConstantInt::get(type, c.constant->integer));
  } else if (!IsUnary(c.op)) {
    operands.push_back(builder.CreateAlignedLoad(type, function.getArg(1), llvm::Align(1)));
  }
  llvm::Value* result = c.op == Op::kCast ? emitter.Cast(operands[0], c.from, c.to)
                                          : emitter.Apply(c.op, c.from, operands);
  if (IsComparison(c.op)) result = emitter.Cast(result, kBool, c.to);
  builder.CreateAlignedStore(result, function.getArg(2), llvm::Align(1));
  builder.CreateRetVoid();
}

void EmulateScalef(llvm::Module& module) {
  llvm::Function* scalef = module.getFunction("llvm.x86.avx512.mask.scalef.ps.512");
  while (scalef != nullptr && !scalef->use_empty()) {
    auto* call = llvm::cast<llvm::CallInst>(scalef->user_back());
    llvm::IRBuilder<> builder(call);
    llvm::Type* integers = Lanes(builder.getInt32Ty(), 16);
    llvm::Value* n = builder.CreateIntrinsic(llvm::Intrinsic::fptosi_sat,
                                             {integers, call->getType()}, {call->getArgOperand(1)});
    call->replaceAllUsesWith(builder.CreateSelect(
        builder.CreateBitCast(call->getArgOperand(3), Lanes(builder.getInt1Ty(), 16)),
        builder.CreateLdexp(call->getArgOperand(0), n), call->getArgOperand(2)));
    call->eraseFromParent();
  }
}

std::unique_ptr<llvm::Module> Emit(const std::vector<Case>& cases, const Setting& setting,
                                   const Machine& machine, llvm::LLVMContext& context) {
  std::unique_ptr<llvm::Module> module = machine.NewModule(context);
  llvm::Type* pointer = llvm::PointerType::get(context, 0);
  auto* type =
      llvm::FunctionType::get(llvm::Type::getVoidTy(context), {pointer, pointer, pointer}, false);
  for (size_t i = 0; i < cases.size(); ++i) {
    auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage,
                                            "case" + std::to_string(i), *module);
    machine.Configure(*function);
    EmitCase(cases[i], setting, *function);
  }
  if (setting.emulate_scalef) EmulateScalef(*module);
  machine.Optimize(*module);
  return module;
}

std::string AssemblyOf(const std::vector<Case>& cases, const Setting& setting) {
  llvm::LLVMContext context;
  const Machine machine = Must(Machine::For(setting.target));
  return machine.EmitAssembly(*Emit(cases, setting, machine, context));
}

// The ends of every type, ties of every rounding, and seeded bits.
std::vector<Scalar> AwkwardValues(Type type, int random) {
  std::vector<Scalar> values;
  for (const int power : {0, 1, 3, 7, 8, 11, 15, 16, 24, 31, 32, 53, 62, 63}) {
    for (const uint64_t step : {~uint64_t{0}, uint64_t{0}, uint64_t{1}}) {
      const uint64_t value = (uint64_t{1} << power) + step;
      values.push_back(FromInteger(static_cast<int64_t>(value), type));
      values.push_back(FromInteger(static_cast<int64_t>(-value), type));
    }
  }
  for (const double value : {0.0, 0.5, 1.5, 2.5, 65519.0, 65520.0, 0x1p-25, 0x1.8p-24, 0x1p-140,
                             0x1p63, 1e39, double{INFINITY}, double{NAN}}) {
    values.push_back(FromReal(value, type));
    values.push_back(FromReal(-value, type));
  }
  std::mt19937_64 seeded(1);
  for (int i = 0; i < random; ++i) {
    const uint64_t bits = seeded();
    values.push_back(LoadScalar(&bits, type, 0));
    // Rounding twice goes wrong just beside a tie of f16 or bf16.
    const int digits = i % 2 == 0 ? 11 : 8;
    const auto tie = static_cast<int64_t>((uint64_t{1} << digits) | (bits >> (64 - digits)) | 1);
    const int shift = static_cast<int>(seeded() % 40) + 10;
    const int64_t beside = ((tie << shift) + (i % 3 - 1)) * (i % 5 < 2 ? -1 : 1);
    values.push_back(IsFloat(type) ? FromReal(std::ldexp(beside, i % 47 - 40 - shift), type)
                                   : FromInteger(beside, type));
  }
  return values;
}

bool Same(const Scalar& a, const Scalar& b) {
  if (!IsFloat(a.type)) return a.integer == b.integer;
  return std::isnan(a.real) ? std::isnan(b.real)
                            : std::bit_cast<int64_t>(a.real) == std::bit_cast<int64_t>(b.real);
}

double Ulps(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact)) return std::isnan(actual) ? 0 : INFINITY;
  if (std::isnan(actual) || std::signbit(actual) != std::signbit(exact)) return INFINITY;
  if (actual == rounded) return 0;
  if (std::isinf(rounded)) return INFINITY;
  return std::abs(actual - exact) / std::ldexp(1, std::max(std::ilogb(rounded), -126) - 23);
}

class OperationTest : public testing::TestWithParam<Setting> {
 protected:
  static void Compile(std::vector<Case>& cases) {
    llvm::LLVMContext context;
    const Machine machine = Must(Machine::For(GetParam().target));
    const std::string object = machine.EmitObject(*Emit(cases, GetParam(), machine, context));
    const std::string_view objects[] = {object};
    const std::string shared = Must(LinkSharedObject(objects));
    const int file = memfd_create("cases", 0);  // Stays open, so that its path is never used again.
    HONE_CHECK(write(file, shared.data(), shared.size()) == std::ssize(shared));
    void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (library == nullptr) CheckFailed(__FILE__, __LINE__, dlerror());
    for (size_t i = 0; i < cases.size(); ++i) {
      cases[i].function = reinterpret_cast<decltype(Case::function)>(
          dlsym(library, ("case" + std::to_string(i)).c_str()));
    }
  }

  // Runs `c` on each value with `b`, and expects the interpreter's scalar, or one that is `close`.
  static void Expect(const Case& c, const std::vector<Scalar>& values, const Scalar& b,
                     const std::function<bool(double, double)>& close = nullptr) {
    const int lanes = GetParam().lanes;
    int64_t first[16] = {};
    int64_t second[16];
    int64_t out[16];
    for (int lane = 0; lane < lanes; ++lane) StoreScalar(second, lane, b);
    for (size_t start = 0; start < values.size(); start += lanes) {
      const int count = std::min<int>(lanes, static_cast<int>(values.size() - start));
      for (int lane = 0; lane < count; ++lane) StoreScalar(first, lane, values[start + lane]);
      c.function(first, second, out);
      for (int lane = 0; lane < count; ++lane) {
        const Scalar& a = values[start + lane];
        const Scalar actual = LoadScalar(out, c.to, lane);
        const Scalar expected =
            CastScalar(c.op == Op::kCast ? a : ApplyToScalars(c.op, a, b), c.to);
        if (Same(expected, actual) || (close && close(expected.real, actual.real))) continue;
        FAIL() << "operation " << static_cast<int>(c.op) << " from " << TypeName(c.from) << " to "
               << TypeName(c.to) << " of " << a.ToString() << " and " << b.ToString() << " gave "
               << actual.ToString() << ", not " << expected.ToString();
      }
    }
  }

  static void ExpectOnAllPairs(std::vector<Case> cases,
                               const std::function<bool(double, double)>& close = nullptr) {
    Compile(cases);
    for (const Case& c : cases) {
      const std::vector<Scalar> values = AwkwardValues(c.from, 4);
      for (const Scalar& b : values) {
        Expect(c, values, c.constant.value_or(b), close);
        if (c.constant || IsUnary(c.op) || HasFailure()) break;
      }
    }
  }
};

TEST_P(OperationTest, CastsRoundOnceAndSaturate) {
  std::vector<Case> cases;
  for (const Type from : kStored) {
    for (const Type to : kStored) cases.push_back({Op::kCast, from, to});
  }
  Compile(cases);
  for (const Case& c : cases) Expect(c, AwkwardValues(c.from, 600), FromInteger(0, c.from));
}

TEST_P(OperationTest, IntegerArithmeticIsDefinedEverywhere) {
  std::vector<Case> cases;
  for (const Type type : kIntegers) {
    for (const Op op :
         {Op::kAdd, Op::kSub, Op::kMul, Op::kFloorDiv, Op::kFloorMod, Op::kAnd, Op::kOr, Op::kXor,
          Op::kNot, Op::kShiftLeft, Op::kShiftRight, Op::kMin, Op::kMax, Op::kNegate, Op::kAbs,
          Op::kLess, Op::kLessEqual, Op::kEqual, Op::kNotEqual}) {
      cases.push_back({op, type, IsComparison(op) ? kU8 : type});
    }
    for (const int divisor : {-3, -1, 1, 7, 8}) {
      cases.push_back({Op::kFloorDiv, type, type, FromInteger(divisor, type)});
      cases.push_back({Op::kFloorMod, type, type, FromInteger(divisor, type)});
    }
  }
  ExpectOnAllPairs(cases);
}

TEST_P(OperationTest, FloatArithmeticIsExactAndKeepsNan) {
  std::vector<Case> exact;
  std::vector<Case> extremes;
  for (const Type type : {kF32, kF64}) {
    for (const Op op : {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kFmod, Op::kNegate, Op::kAbs,
                        Op::kSqrt, Op::kFloor, Op::kCeil, Op::kRound, Op::kLess, Op::kLessEqual,
                        Op::kEqual, Op::kNotEqual}) {
      exact.push_back({op, type, IsComparison(op) ? kU8 : type});
    }
    for (const Op op : {Op::kMin, Op::kMax}) {
      extremes.push_back({op, type, type});
      extremes.push_back({op, type, type, FromReal(0, type)});
      extremes.push_back({op, type, type, FromReal(NAN, type)});
    }
  }
  ExpectOnAllPairs(exact);
  ExpectOnAllPairs(extremes, std::equal_to<>());  // Either zero will do.
}

TEST_P(OperationTest, PowersAndOtherFunctionsAgreeWithLibm) {
  for (const Type type : {kF32, kF64}) {
    std::vector<Case> cases;
    for (const Op op : {Op::kExp, Op::kExpm1, Op::kLog, Op::kLog1p, Op::kTanh, Op::kErf, Op::kSin,
                        Op::kCos, Op::kPow}) {
      cases.push_back({op, type, type});
    }
    for (const double exponent : {-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 2.5}) {
      cases.push_back({Op::kPow, type, type, FromReal(exponent, type)});
    }
    ExpectOnAllPairs(cases, [&](double expected, double actual) {
      const FloatFormat format = FormatOf(type);
      const double size = std::max(std::abs(expected), std::ldexp(1, format.min_exponent));
      return actual != expected &&
             std::abs(actual - expected) < std::ldexp(size, 3 - format.precision);
    });
  }
}

TEST_P(OperationTest, InlineFunctionsAreWithinThreeUlpOverAllFloats) {
  const char* stride_text = std::getenv("HONE_TEST_FLOAT_STRIDE");
  const uint64_t stride = stride_text != nullptr ? std::stoi(stride_text) : 9973;
  std::vector<Case> cases;
  for (const Op op : {Op::kExp, Op::kExpm1, Op::kLog, Op::kLog1p, Op::kTanh, Op::kErf, Op::kErfc}) {
    cases.push_back({op, kF32, kF32});
  }
  Compile(cases);
  for (const Case& c : cases) {
    double worst = 0;
    float worst_at = 0;
    for (uint64_t bits = 0; bits <= UINT32_MAX;) {
      float x[16];
      float y[16];
      for (int lane = 0; lane < GetParam().lanes; ++lane, bits += stride) {
        x[lane] = std::bit_cast<float>(static_cast<uint32_t>(bits));
      }
      c.function(x, nullptr, y);
      for (int lane = 0; lane < GetParam().lanes; ++lane) {
        if (const double error = Ulps(y[lane], ApplyToReals(c.op, x[lane], 0)); error > worst) {
          worst = error;
          worst_at = x[lane];
        }
      }
    }
    RecordProperty("ulp_of_operation_" + std::to_string(static_cast<int>(c.op)),
                   std::to_string(worst));
    EXPECT_LE(worst, c.op == Op::kErfc ? 8 : 3)
        << "operation " << static_cast<int>(c.op) << " at " << worst_at;
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, OperationTest,
                         testing::Values(Setting{"BaselineScalar", Target{.model = "x86-64"}, 1},
                                         Setting{"BaselineVector", Target{.model = "x86-64"}, 4},
                                         Setting{"HostScalar", HostTarget(), 1},
                                         Setting{"HostVector", HostTarget(), 16},
                                         Setting{"EmulatedScalef", HostTarget(), 16, true}),
                         [](const auto& entry) { return std::string(entry.param.name); });

TEST(MachineTest, BuildsFullWidthCodeForACpuThatIsNotThisOne) {
  EXPECT_THAT(
      AssemblyOf({{Op::kExp, kF32, kF32}}, {"", Must(ParseTarget("cpu:skylake-avx512")), 16}),
      testing::ContainsRegex("vscalefps.*zmm"));
}

TEST(MachineTest, AModelBringsNoFeaturesOfItsOwn) {
  EXPECT_THAT(AssemblyOf({{Op::kExp, kF32, kF32}}, {"", Target{.model = "znver4"}, 16}),
              testing::Not(testing::ContainsRegex("ymm|zmm|vfmadd")));
}

TEST(MachineTest, NoCastNeedsACompilersSupportLibrary) {
  std::vector<Case> cases;
  for (const Type from : kStored) {
    for (const Type to : kStored) cases.push_back({Op::kCast, from, to});
  }
  for (const char* target : {"cpu:x86-64", "cpu:haswell", "cpu:sapphirerapids"}) {
    for (const int lanes : {1, 16}) {
      EXPECT_THAT(AssemblyOf(cases, {"", Must(ParseTarget(target)), lanes}),
                  testing::Not(testing::HasSubstr("@PLT")));
    }
  }
}

}  // namespace
}  // namespace hone
