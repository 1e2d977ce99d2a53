#include "tests/coordinator/service/fixture.h"

namespace hone {
namespace {

TEST_F(ServiceTest, EachRoleIsRefusedWhatItMayNotDo) {
  const std::string keys = folder_.path() + "/keys";
  ASSERT_THAT(MakeCredentials(keys, {}), IsOk());
  EXPECT_THAT(MakeCredentials(keys, {}),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("empty")));
  node_ = NewNode({.database = "secured.db", .access = Must(Access::Load(keys))});
  EXPECT_THAT(Connect(node_->address), StatusIs(StatusCode::kUnavailable, HasSubstr("reach")));

  setenv("HONE_TLS_CA", (keys + "/server.crt").c_str(), 1);
  // What comes of reading, submitting and joining as a worker with no slot.
  const auto attempts = [&](const char* variable, const std::string& value) {
    setenv(variable, value.c_str(), 1);
    node_->stub = v1::Tuning::NewStub(Must(Connect(node_->address)));
    const std::vector codes = {node_->Call(&Stub::ListJobs).status().code(),
                               node_->Call(&Stub::SubmitJob, Trials(1)).status().code(),
                               node_->Import({}).status().code(),
                               FakeWorker(node_->address, {}, nullptr).Join().code()};
    unsetenv(variable);
    return codes;
  };
  using enum StatusCode;
  EXPECT_THAT(attempts("HONE_TOKEN", ""), testing::Each(kUnauthenticated));
  EXPECT_THAT(attempts("HONE_TOKEN", "wrong"), testing::Each(kUnauthenticated));
  EXPECT_THAT(attempts("HONE_TOKEN_FILE", keys + "/reader.token"),
              ElementsAre(kOk, kPermissionDenied, kPermissionDenied, kPermissionDenied));
  EXPECT_THAT(attempts("HONE_TOKEN_FILE", keys + "/submitter.token"),
              ElementsAre(kOk, kOk, kOk, kPermissionDenied));
  EXPECT_THAT(
      attempts("HONE_TOKEN_FILE", keys + "/worker.token"),
      ElementsAre(kPermissionDenied, kPermissionDenied, kPermissionDenied, kInvalidArgument));
  unsetenv("HONE_TLS_CA");
}

TEST(AccessTest, OnlyLoopbackAndUnixSocketsAreLocal) {
  for (const char* local : {"127.0.0.1:1", "127.9.9.9:1", "localhost:1", "[::1]:1", "unix:/s"}) {
    EXPECT_TRUE(IsLocalAddress(local)) << local;
  }
  for (const char* open :
       {"0.0.0.0:1", "[::]:1", ":1", "127.0.0.1.example:1", "localhost.example:1"}) {
    EXPECT_FALSE(IsLocalAddress(open)) << open;
  }
}

}  // namespace
}  // namespace hone
