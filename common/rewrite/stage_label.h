#pragma once

namespace hone {

// Says where one of a model's tensors comes from and goes. It follows the tensor through rewrites.
struct StageLabel {
  // Rewrites only pass this on. It is -1 for a tensor that is in no layer.
  int layer = -1;
  int place = 0;  // Stages with different places are in different calls.
  // A kept intermediate is computed and stored as an output is, even if nothing reads it.
  bool kept = false;
};

}  // namespace hone
