#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "coordinator/service/access.h"
#include "coordinator/service/coordinator.h"
#include "coordinator/web/http_server.h"
#include "coordinator/web/metrics.h"

namespace hone {

// What `--http` serves, until it is destroyed: the dashboard, metrics and probes. Where access is
// secured it speaks HTTPS, and all but the probes and the empty page need a reader's token. On
// loopback without tokens, they need a Host header that names loopback.
class Site {
 public:
  // `address` is HOST:PORT, where port 0 is any free one. The others must outlive the site.
  static absl::StatusOr<std::unique_ptr<Site>> Start(const std::string& address,
                                                     const Access& access,
                                                     const Coordinator& coordinator,
                                                     const Metrics& metrics);

  // The dashboard's, with the port that it got.
  const std::string& url() const { return url_; }

 private:
  Site(const Access& access, const Coordinator& coordinator, const Metrics& metrics)
      : access_(access), coordinator_(coordinator), metrics_(metrics) {}

  absl::StatusOr<HttpResponse> Answer(const HttpRequest& request);
  absl::StatusOr<std::string> View(const HttpRequest& request);

  const Access& access_;
  const Coordinator& coordinator_;
  const Metrics& metrics_;
  bool checks_host_ = false;
  std::string url_;
  // One view is made at a time, so that many open pages leave the database's readers to the jobs.
  std::mutex view_mutex_;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace hone
