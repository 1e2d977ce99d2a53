#include "common/rpc/channel.h"

#include <grpc/grpc.h>
#include <gtest/gtest.h>

#include "tests/coordinator/store/scratch.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

// Shutting gRPC down can wait out a poll of 10 s, for which a command would idle at its exit.
TEST(ChannelTest, TheLastChannelDoesNotShutGrpcDown) {
  const ScratchFolder folder;
  EXPECT_THAT(Connect("unix:" + folder.path() + "/socket"),
              StatusIs(absl::StatusCode::kUnavailable, testing::HasSubstr("cannot reach")));
  EXPECT_TRUE(grpc_is_initialized());
}

}  // namespace
}  // namespace hone
