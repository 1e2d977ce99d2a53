// PostgreSQL through libpq's asynchronous calls, which alone can give up on a silent server.
//
// Nothing here outlives a transaction: statements are unnamed, and settings are local. So a pooler
// such as PgBouncer may give each transaction another session.

#include <arpa/inet.h>
#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "coordinator/store/driver.h"

namespace hone {
namespace {

constexpr Oid kByteaType = 17;

// The first setting keeps a frozen coordinator from holding the row that its standby must update.
// The second ends the wait behind a commit that is stuck, as when a replica is missing.
constexpr const char* kBegin =
    "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '4s'; SET LOCAL lock_timeout = '3s'";
constexpr const char* kPing = "SELECT 1";

// A statement that does no work of its own, such as COMMIT, must be answered within kSilenceLimit.
// Any other may take up to kStatementLimit, as long as the server answers a ping every kPingPeriod.
constexpr absl::Duration kSilenceLimit = absl::Seconds(5);
constexpr absl::Duration kPingPeriod = absl::Seconds(2);
constexpr absl::Duration kStatementLimit = absl::Seconds(30);

using PgConnection = std::unique_ptr<PGconn, decltype(&PQfinish)>;
using PgResult = std::unique_ptr<PGresult, decltype(&PQclear)>;
using PgSettings = std::map<std::string, std::string>;

// Frees `options`, and returns those that have a value.
PgSettings TakeSettings(PQconninfoOption* options) {
  PgSettings settings;
  for (const auto* option = options; option != nullptr && option->keyword != nullptr; ++option) {
    if (option->val != nullptr && *option->val != '\0') settings[option->keyword] = option->val;
  }
  PQconninfoFree(options);
  return settings;
}

PgConnection ConnectWith(decltype(&PQconnectdbParams) connect, const PgSettings& settings) {
  std::vector<const char*> keywords;
  std::vector<const char*> values;
  for (const auto& [keyword, value] : settings) {
    keywords.push_back(keyword.c_str());
    values.push_back(value.c_str());
  }
  keywords.push_back(nullptr);
  values.push_back(nullptr);
  return {connect(keywords.data(), values.data(), /*expand_dbname=*/0), PQfinish};
}

// An empty host, a folder and a name after '@' all stand for a Unix socket.
bool IsLocalHost(absl::string_view host) {
  in_addr ip = {};
  return host.empty() || host[0] == '/' || host[0] == '@' || host == "::1" ||
         absl::EqualsIgnoreCase(host, "localhost") ||
         (inet_pton(AF_INET, std::string(host).c_str(), &ip) == 1 &&
          ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET);
}

// Returns whether a host is remote, and the user has left sslmode at libpq's default, under which
// anyone on the network can pose as the server.
bool NeedsVerifiedTls(PgSettings settings) {
  if (settings.contains("sslmode") || std::getenv("PGSSLMODE") != nullptr) return false;
  // libpq adds the environment and the service file only when it starts to connect. This invalid
  // value stops it before it dials.
  settings["gssencmode"] = "stop";
  PgSettings all = TakeSettings(PQconninfo(ConnectWith(PQconnectStartParams, settings).get()));
  if (all["sslmode"] != "prefer") return false;
  const std::vector<absl::string_view> hosts = absl::StrSplit(all["host"], ',');
  const std::vector<absl::string_view> addresses = absl::StrSplit(all["hostaddr"], ',');
  for (size_t i = 0; i < std::max(hosts.size(), addresses.size()); ++i) {
    const bool has_address = i < addresses.size() && !addresses[i].empty();
    if (!IsLocalHost(has_address ? addresses[i] : i < hosts.size() ? hosts[i] : "")) return true;
  }
  return false;
}

// Returns whether libpq would take part of a password for the host, the port or the database's
// name, which its errors quote. It ends a URL's password at the first '@' or '/'.
bool IsMisread(absl::string_view text, const PgSettings& settings) {
  if (absl::StartsWith(text, "postgresql://") || absl::StartsWith(text, "postgres://")) {
    text.remove_prefix(text.find("//") + 2);
    if (text.find('@') < text.find('/')) text.remove_prefix(text.find('@') + 1);
    if (text.find('@') < text.find('?')) return true;
  }
  return settings.contains("port") &&
         settings.at("port").find_first_not_of("0123456789, ") != std::string::npos;
}

std::string PgMessage(const char* text) {
  return absl::StrCat("PostgreSQL: ", absl::StripAsciiWhitespace(text));
}

absl::Status ErrorOf(const PGresult* result) {
  const char* field = PQresultErrorField(result, PG_DIAG_SQLSTATE);
  const std::string state = field == nullptr ? "08" : field;
  const std::string message = PgMessage(PQresultErrorMessage(result));
  if (state == "25006" || state == "42501") return absl::PermissionDeniedError(message);
  if (state == "53100") return absl::ResourceExhaustedError(message);
  // These are a broken connection, a session that timed out, a deadlock, no room for one more
  // session, a lock that was not granted in time, and a server that is stopping.
  for (const char* start : {"08", "25", "40", "53", "55P03", "57"}) {
    if (state.starts_with(start)) return absl::UnavailableError(message);
  }
  return absl::InternalError(message);
}

std::string FieldOf(const PGresult* result, int row, int column) {
  const char* text = PQgetvalue(result, row, column);
  if (PQftype(result, column) != kByteaType) return text;
  size_t size = 0;
  const std::unique_ptr<unsigned char, decltype(&PQfreemem)> bytes(
      PQunescapeBytea(reinterpret_cast<const unsigned char*>(text), &size), PQfreemem);
  return {reinterpret_cast<const char*>(bytes.get()), size};
}

struct AsText {
  std::string operator()(int64_t value) const { return absl::StrCat(value); }
  std::string operator()(double value) const { return absl::StrFormat("%.17g", value); }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const Blob& blob) const {
    return absl::StrCat("\\x", absl::BytesToHexString(blob.bytes));
  }
};

class PostgresDriver : public Driver {
 public:
  explicit PostgresDriver(PgSettings settings)
      : settings_(std::move(settings)), connection_(ConnectWith(PQconnectdbParams, settings_)) {
    PQsetnonblocking(connection_.get(), 1);
    PQsetNoticeProcessor(connection_.get(), [](void* /*self*/, const char* /*text*/) {}, nullptr);
  }

  bool connected() const { return PQstatus(connection_.get()) == CONNECTION_OK; }
  absl::Status LastError() const {
    return absl::UnavailableError(PgMessage(PQerrorMessage(connection_.get())));
  }

  // Other programs' tables may share the database, unless they have these names.
  Dialect dialect() const override {
    return {.begin_write = kBegin,
            .serial_key = "BIGSERIAL PRIMARY KEY",
            // The number is "hone" in ASCII.
            .lock_schema = "SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(1752133221)",
            .list_tables =
                "SELECT relname FROM pg_class WHERE pg_table_is_visible(oid) "
                "AND relname IN ('schema_version', 'bests', 'jobs', 'records')"};
  }

  absl::StatusOr<SqlRows> Execute(const std::string& sql,
                                  std::span<const SqlValue> parameters) override {
    HONE_RETURN_IF_ERROR(Send(sql, parameters));
    const bool is_brief = sql == kBegin || sql == kPing || sql == "COMMIT";
    const absl::Time deadline = absl::Now() + kStatementLimit;
    SqlRows rows;
    for (;;) {
      HONE_RETURN_IF_ERROR(AwaitResult(is_brief, deadline));
      const PgResult result(PQgetResult(connection_.get()), PQclear);
      if (result == nullptr) break;
      if (PQresultStatus(result.get()) == PGRES_FATAL_ERROR) return ErrorOf(result.get());
      for (int row = 0; row < PQntuples(result.get()); ++row) {
        SqlRow& fields = rows.emplace_back();
        for (int column = 0; column < PQnfields(result.get()); ++column) {
          fields.push_back(FieldOf(result.get(), row, column));
        }
      }
    }
    return rows;
  }

 private:
  absl::Status Send(const std::string& sql, std::span<const SqlValue> parameters) {
    std::vector<std::string> texts(parameters.size());
    std::vector<const char*> values(parameters.size());
    for (size_t i = 0; i < parameters.size(); ++i) {
      values[i] = (texts[i] = std::visit(AsText(), parameters[i])).c_str();
    }
    // Only the first form takes several statements.
    const int sent =
        values.empty()
            ? PQsendQuery(connection_.get(), sql.c_str())
            : PQsendQueryParams(connection_.get(), sql.c_str(), static_cast<int>(values.size()),
                                nullptr, values.data(), nullptr, nullptr, /*resultFormat=*/0);
    return sent == 1 ? absl::OkStatus() : LastError();
  }

  // Returns once PQgetResult will not block. Any traffic shows that the server is at work.
  absl::Status AwaitResult(bool is_brief, absl::Time deadline) {
    PGconn* connection = connection_.get();
    const auto wait_ms = absl::ToInt64Milliseconds(is_brief ? kSilenceLimit : kPingPeriod);
    for (;;) {
      const int unsent = PQflush(connection);
      if (unsent < 0) return LastError();
      if (unsent == 0 && PQisBusy(connection) == 0) return absl::OkStatus();
      pollfd event = {.fd = PQsocket(connection), .events = POLLIN};
      if (unsent > 0) event.events |= POLLOUT;
      if (poll(&event, 1, static_cast<int>(wait_ms)) == 0 &&
          (is_brief || absl::Now() > deadline ||
           !PostgresDriver(settings_).Execute(kPing, {}).ok())) {
        return absl::UnavailableError(
            "PostgreSQL does not answer; it may be frozen, or waiting for a replica");
      }
      if (PQconsumeInput(connection) == 0) return LastError();
    }
  }

  const PgSettings settings_;
  const PgConnection connection_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Driver>> OpenPostgres(const std::string& settings) {
  // libpq's own message about malformed settings quotes them, password and all.
  PQconninfoOption* parsed = PQconninfoParse(settings.c_str(), nullptr);
  const bool parses = parsed != nullptr;
  PgSettings all = TakeSettings(parsed);
  if (!parses || IsMisread(settings, all)) {
    return absl::InvalidArgumentError(
        "the database's address is malformed; write a file's path, or "
        "postgresql://USER@HOST:PORT/NAME with any special characters percent-encoded");
  }
  all.insert({{"connect_timeout", "5"},
              {"tcp_user_timeout", "10000"},
              {"keepalives_idle", "5"},
              {"keepalives_interval", "2"},
              {"fallback_application_name", "hone"}});
  all["client_encoding"] = "UTF8";
  const bool verifies = NeedsVerifiedTls(all);
  if (verifies) all["sslmode"] = "verify-full";
  auto driver = std::make_unique<PostgresDriver>(std::move(all));
  if (driver->connected()) return driver;
  if (!verifies) return driver->LastError();
  return absl::UnavailableError(absl::StrCat(
      driver->LastError().message(),
      "\nA server on another machine must prove its name over TLS. Name its certificate authority "
      "with sslrootcert=FILE, or state another sslmode."));
}

}  // namespace hone
