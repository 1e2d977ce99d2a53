#include "coordinator/web/site.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/rpc/local_socket.h"
#include "coordinator/page/page.h"
#include "coordinator/service/views/views.h"

namespace hone {
namespace {

// A page that follows a longer job asks again at once, and other pages get their turn in between.
constexpr int kTrialsPerAnswer = 25'000;

// Another site can point its own name at loopback, and then a browser lets it read the answers.
// Its requests still carry that name.
bool NamesLoopback(const std::string& host_header) {
  const std::string host = absl::AsciiStrToLower(host_header);
  const bool has_port = host.find(':') != std::string::npos && !host.ends_with(']');
  const std::string address = has_port ? host : host + ":0";
  return !address.starts_with("unix:") && IsLocalAddress(address);
}

int HttpStatusOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Site>> Site::Start(const std::string& address, const Access& access,
                                                  const Coordinator& coordinator,
                                                  const Metrics& metrics) {
  const size_t colon = address.rfind(':');
  const std::string host = address.substr(0, colon);
  HttpServer::Options options{
      .host = std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]")),
      .certificate = access.certificate(),
      .key = access.key()};
  if (colon == std::string::npos || options.host.empty() || address.starts_with("unix:") ||
      address.find('/') != std::string::npos ||
      !absl::SimpleAtoi(address.substr(colon + 1), &options.port) || options.port < 0 ||
      options.port > UINT16_MAX) {
    return absl::InvalidArgumentError(absl::StrCat("--http takes HOST:PORT, not '", address, "'"));
  }
  std::unique_ptr<Site> site(new Site(access, coordinator, metrics));
  site->checks_host_ = !access.secured() && IsLocalAddress(address);
  const auto handler = [self = site.get()](const HttpRequest& request) {
    absl::StatusOr<HttpResponse> response = self->Answer(request);
    if (response.ok()) return *std::move(response);
    return HttpResponse{.status = HttpStatusOf(response.status().code()),
                        .body = absl::StrCat(response.status().message(), "\n")};
  };
  HONE_ASSIGN_OR_RETURN(site->server_, HttpServer::Start(options, handler));
  site->url_ = absl::StrCat(access.secured() ? "https://" : "http://", host, ":",
                            site->server_->port(), "/");
  return site;
}

absl::StatusOr<HttpResponse> Site::Answer(const HttpRequest& request) {
  if (request.path == "/healthz") return HttpResponse{.body = "ok\n"};
  if (request.path == "/readyz") {
    HONE_RETURN_IF_ERROR(coordinator_.tenure().status());
    return HttpResponse{.body = "ok\n"};
  }
  if (checks_host_ && !NamesLoopback(request.host)) {
    return absl::PermissionDeniedError(
        "this coordinator has no tokens, so it answers only to localhost, 127.0.0.1 and [::1]");
  }
  if (request.path == "/") {
    return HttpResponse{.type = "text/html; charset=utf-8", .body = DashboardPage()};
  }
  if (access_.secured() && request.authorization.empty()) {
    return absl::UnauthenticatedError("send a reader's token, as Authorization: Bearer TOKEN");
  }
  HONE_RETURN_IF_ERROR(access_.Check(request.authorization, AccessRole::kReader).status());
  if (request.path == "/metrics") {
    return HttpResponse{.type = "text/plain; version=0.0.4; charset=utf-8",
                        .body = metrics_.Text(coordinator_)};
  }
  if (access_.own_user_only()) HONE_RETURN_IF_ERROR(CheckCallerIsOwnUser(request.socket));
  HONE_ASSIGN_OR_RETURN(std::string view, View(request));
  return HttpResponse{.type = "application/json", .body = std::move(view)};
}

absl::StatusOr<std::string> Site::View(const HttpRequest& request) {
  const bool of_job = request.path == "/view/job";
  const bool of_bests = request.path == "/view/bests";
  if (!of_job && !of_bests && request.path != "/view/cluster") {
    return absl::NotFoundError("there is nothing here; try /, /metrics, /healthz or /readyz");
  }
  std::map<std::string, std::string> query = request.query;
  const std::lock_guard lock(view_mutex_);
  HONE_ASSIGN_OR_RETURN(const std::shared_ptr<Tenure> tenure, coordinator_.tenure());
  if (of_bests) {
    v1::ListBestsRequest asked;
    asked.set_search(query["search"]);
    asked.set_page_token(query["page"]);
    HONE_ASSIGN_OR_RETURN(auto listed, tenure->catalog.ListBests(asked, /*with_code=*/false));
    return BestsView(std::move(listed));
  }
  if (!of_job) return ClusterView(tenure->dispatcher, tenure->jobs, query["page"]);
  int64_t after = 0;
  if (query.contains("after") && !absl::SimpleAtoi(query["after"], &after)) {
    return absl::InvalidArgumentError("'after' is not a cursor that this coordinator gave");
  }
  HONE_ASSIGN_OR_RETURN(v1::Job job, tenure->jobs.Get(query["id"]));
  return JobView(tenure->store, std::move(job), after, kTrialsPerAnswer);
}

}  // namespace hone
