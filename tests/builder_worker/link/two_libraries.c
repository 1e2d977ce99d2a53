/* A user's program, in C or C++: `first` and `second` are both Y = X * W + 1 on 1,000 floats. */

#include <stdio.h>
#include <string.h>

#include "first.h"
#include "second.h"

#define EXPECT(condition) \
  if (!(condition)) return printf("line %d: %s\n", __LINE__, #condition), 1

enum { kSize = 1000 };

int main(void) {
  static float w[kSize], x[kSize], y[kSize], z[kSize];
  first_kernel* first;
  second_kernel* second;
  int i;

  EXPECT(strcmp(first_error(), "") == 0);
  EXPECT(first_create(NULL) == NULL);
  EXPECT(strcmp(first_error(), "the pointer to 'W' is null") == 0);
  EXPECT(strcmp(second_error(), "") == 0);

  for (i = 0; i < kSize; ++i) x[i] = (float)i, w[i] = 2;
  first = first_create(w);
  for (i = 0; i < kSize; ++i) w[i] = 3;
  second = second_create(w);
  memset(w, 0, sizeof w);
  EXPECT(first != NULL && second != NULL);

  EXPECT(first_run(first, x, y) == 0);
  EXPECT(second_run(second, y, z) == 0);
  for (i = 0; i < kSize; ++i) EXPECT(z[i] == (float)((2 * i + 1) * 3 + 1));

  EXPECT(first_run(first, x, NULL) != 0);
  EXPECT(strcmp(first_error(), "the pointer to 'Y' is null") == 0);
  EXPECT(first_run(NULL, x, y) != 0);
  EXPECT(first_run((first_kernel*)second, x, y) != 0);
  EXPECT(strstr(first_error(), "another library") != NULL);

  first_destroy(first);
  second_destroy(second);
  second_destroy(NULL);
  return 0;
}
