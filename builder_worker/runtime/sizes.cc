#include "builder_worker/runtime/sizes.h"

#include <algorithm>
#include <cstdio>

namespace hone {
namespace {

// Holds text such as "B=2 L=77".
struct PointText {
  PointText(const LibraryTable& table, const int64_t* sizes) {
    size_t used = 0;
    for (int64_t i = 0; i < table.sizes.count && used < sizeof(text); ++i) {
      used += std::snprintf(text + used, sizeof(text) - used, "%s%s=%ld", i == 0 ? "" : " ",
                            table.sizes[i].name, sizes[i]);
    }
  }

  char text[256] = {};
};

// Returns the one size of a formula that is not known yet, or -1 if there is none or are several.
int64_t OnlyUnknown(const TableFormula& formula, const int64_t* sizes) {
  int64_t found = -1;
  for (const FormulaStep& step : formula) {
    if (step.kind != FormulaStep::Kind::kSize || sizes[step.number] >= 0 || step.number == found)
      continue;
    if (found >= 0) return -1;
    found = step.number;
  }
  return found;
}

// Sets a size to the least value of its range at which the formula reaches `extent`.
void Solve(const TableFormula& formula, int64_t extent, TableSize range, int64_t* sizes,
           int64_t& size) {
  const auto at = [&](int64_t value) {
    size = value;
    return Evaluate(formula, sizes);
  };
  const bool rises = at(range.low) <= at(range.high);
  while (range.low < range.high) {
    const int64_t middle = range.low + ((range.high - range.low) / 2);
    if (rises ? at(middle) < extent : at(middle) > extent) {
      range.low = middle + 1;
    } else {
      range.high = middle;
    }
  }
  size = range.low;
}

int64_t ElementsOf(const TableList<TableFormula>& shape, const int64_t* sizes) {
  int64_t elements = 1;
  for (const TableFormula& extent : shape) elements *= Evaluate(extent, sizes);
  return elements;
}

}  // namespace

int64_t BytesOf(const TableTensor& tensor, const int64_t* sizes) {
  return tensor.element_bytes * ElementsOf(tensor.shape, sizes);
}

int64_t DecidedBytesOf(const TableTensor& tensor, const int64_t* sizes) {
  return tensor.element_bytes * ElementsOf(tensor.decided_shape, sizes);
}

int StoreShape(const LibraryTable& table, int argument,
               TableList<TableFormula> TableTensor::* which, const int64_t* sizes, int64_t* shape,
               ErrorMessage& error) {
  if (argument < 0 || argument >= table.arguments.count) {
    error.Set("there is no argument %d", argument);
    return -1;
  }
  const TableList<TableFormula>& extents = table.arguments[argument].*which;
  for (int64_t i = 0; i < extents.count && shape != nullptr; ++i)
    shape[i] = Evaluate(extents[i], sizes);
  return static_cast<int>(extents.count);
}

bool CheckSizes(const LibraryTable& table, const int64_t* sizes, ErrorMessage& error) {
  if (table.sizes.count > 0 && sizes == nullptr)
    return error.Set("the pointer to the sizes is null");
  for (int64_t i = 0; i < table.sizes.count; ++i) {
    const auto& [name, low, high] = table.sizes[i];
    if (sizes[i] >= low && sizes[i] <= high) continue;
    return error.Set("the size %.200s is %ld, and its range is %ld..%ld", name, sizes[i], low,
                     high);
  }
  return CheckDecidedSizes(table, /*call=*/-1, sizes, error);
}

bool CheckDecidedSizes(const LibraryTable& table, int64_t call, const int64_t* sizes,
                       ErrorMessage& error) {
  for (const TableSizeCheck& check : table.size_checks) {
    if (check.call != call) continue;
    const int64_t left = Evaluate(check.left, sizes);
    const int64_t right = Evaluate(check.right, sizes);
    if (left == right) continue;
    return error.Set("%.600s needs two extents to be equal, and with %s they are %ld and %ld",
                     check.node, call < 0 ? PointText(table, sizes).text : "this data", left,
                     right);
  }
  return true;
}

bool CheckGrowth(const LibraryTable& table, const int64_t* sizes, const int64_t* earlier,
                 ErrorMessage& error) {
  const int64_t length = sizes[table.sizes.count - 1];
  const TableSize& range = table.sizes[table.sizes.count - 1];
  if (const int64_t growth = Evaluate(table.state.growth, sizes); length + growth > range.high) {
    return error.Set(
        "the state is full: its capacity is %ld, it holds %ld, and this call would add %ld; reset "
        "or "
        "truncate it, or build with a wider range of %.200s",
        range.high, length, growth, range.name);
  }
  for (const int64_t size : table.state.row_sizes) {
    if (length == 0 || sizes[size] == earlier[size]) continue;
    return error.Set("the state was filled with %.200s=%ld, and this call has %ld; reset it first",
                     table.sizes[size].name, earlier[size], sizes[size]);
  }
  return true;
}

bool FindSizes(const LibraryTable& table, const int64_t* const* shapes, int64_t* sizes,
               ErrorMessage& error) {
  // An extent that is a size itself is the most exact witness, so the first pass takes only those.
  for (int64_t pass = 0; pass <= table.sizes.count; ++pass) {
    for (int64_t input = 0; input < table.input_count; ++input) {
      const TableList<TableFormula>& shape = table.arguments[input].shape;
      for (int64_t axis = 0; axis < shape.count; ++axis) {
        const int64_t size = OnlyUnknown(shape[axis], sizes);
        if (size >= 0 && shape[axis].count == 1) {
          sizes[size] = shapes[input][axis];
        } else if (size >= 0 && pass > 0) {
          Solve(shape[axis], shapes[input][axis], table.sizes[size], sizes, sizes[size]);
        }
      }
    }
  }
  for (int64_t i = 0; i < table.sizes.count; ++i) {
    const auto& [name, low, high] = table.sizes[i];
    if (sizes[i] >= 0) continue;
    return error.Set("no input's shape gives the size %.200s, so give it a value from %ld..%ld",
                     name, low, high);
  }
  if (!CheckSizes(table, sizes, error)) return false;
  for (int64_t input = 0; input < table.input_count; ++input) {
    const TableTensor& tensor = table.arguments[input];
    for (int64_t axis = 0; axis < tensor.shape.count; ++axis) {
      const int64_t extent = Evaluate(tensor.shape[axis], sizes);
      if (extent == shapes[input][axis]) continue;
      return error.Set(
          "axis %ld of '%.200s' is %ld, but its shape is %.300s, so with %s it must be %ld", axis,
          tensor.name, shapes[input][axis], tensor.shape_text, PointText(table, sizes).text,
          extent);
    }
  }
  return true;
}

}  // namespace hone
