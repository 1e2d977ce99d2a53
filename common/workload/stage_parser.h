#pragma once

#include <optional>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "common/workload/open_recurrence.h"
#include "common/workload/reductions.h"
#include "common/workload/statement_reader.h"

namespace hone {

struct SourceLimits {
  int stages;
  const char* stages_in_words;
  int source_mib;
  bool needs_formulas = true;
};

// Reads the statements that declare and define stages.
class StageParser : public StatementReader {
 public:
  StageParser(TokenStream& tokens, SourceLimits limits)
      : StatementReader(tokens), limits_(limits) {}

 protected:
  // Reads `H: f32[t:T, N]`.
  absl::Status ParseRecur();

  absl::Status ParseStage(Role role);

  // Returns a name that starts with `stem`, and that the source neither has had nor will have.
  std::string UnusedName(std::string stem);

  absl::Status AddStage(Tensor tensor, std::optional<TensorId> declared, size_t offset);

  const SourceLimits limits_;
  std::optional<OpenRecurrence> recurrence_;

 private:
  // Reads `sum[k:K](` or `cumsum[i](`.
  absl::StatusOr<const ReductionForm*> ParseReductionHead(Stage& stage);

  absl::Status ParseRunningAxis(const Token& name, Stage& stage);

  absl::Status ParseReducedAxes(const Token& name, const ReductionForm& form, Stage& stage);

  // Reads the right-hand side into the tensor, and returns the form of its reduction, or null.
  absl::StatusOr<const ReductionForm*> ParseDefinition(Tensor& tensor, bool declared,
                                                       size_t name_offset);

  // The end of a stage rounds to f16 or bf16, so a cast just before it is left out.
  static Expr WithoutFinalRounding(const Term& body);

  // Returns the tensor that the next token names, if a `recur` line has declared it and no more.
  std::optional<TensorId> DeclaredAhead() const;

  absl::flat_hash_set<std::string> words_;  // UnusedName fills this with the source's names.
  int stages_ = 0;
  int64_t nodes_ = 0;
};

}  // namespace hone
