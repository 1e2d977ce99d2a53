#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct MHD_Daemon;

namespace hone {

// A GET or a HEAD. A header that was not sent is empty.
struct HttpRequest {
  std::string path;
  std::map<std::string, std::string> query;
  std::string host;
  std::string authorization;
  int socket = -1;
};

struct HttpResponse {
  int status = 200;
  std::string type = "text/plain; charset=utf-8";
  std::string body;
};

// Answers requests until it is destroyed. It refuses the methods that write, and tells browsers
// neither to store an answer nor to let another site use it. Each connection has a thread, so that
// a stalled client delays neither another one nor the destructor.
class HttpServer {
 public:
  // Past any of these, a connection is closed.
  static constexpr int kMaxConnections = 256;
  static constexpr int kMaxConnectionsPerHost = 128;
  static constexpr int kMaxRequestBytes = 32 << 10;
  static constexpr int kSilenceSeconds = 10;

  struct Options {
    std::string host;
    int port = 0;             // 0 is any free one.
    std::string certificate;  // With `key`, in PEM, for HTTPS.
    std::string key;
  };

  // Calls to `handler` overlap. None outlasts the server.
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(Options options, Handler handler);
  HttpServer(const HttpServer&) = delete;
  ~HttpServer();

  int port() const;

 private:
  explicit HttpServer(Handler handler) : handler_(std::move(handler)) {}

  Handler handler_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace hone
