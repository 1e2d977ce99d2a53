#include "coordinator/page/page.h"

#include <openssl/sha.h>

#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace hone {
namespace {

#include "page_texts.inc"

// How a policy names a script or a style that is in the page.
std::string SourceOf(absl::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  const absl::string_view bytes(reinterpret_cast<const char*>(digest.data()), digest.size());
  return absl::StrCat("'sha256-", absl::Base64Escape(bytes), "'");
}

std::string Page(const std::string& json, absl::string_view connections) {
  const std::string policy = absl::StrCat(
      "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; connect-src ",
      connections, "; style-src ", SourceOf(kStyle), "; script-src ", SourceOf(kChartScript), " ",
      SourceOf(kScript));
  // In JSON a '<' is within a string. Without one, nothing can end the element that holds it.
  const std::string data = absl::StrReplaceAll(json, {{"<", "\\u003c"}});
  const std::string licence = absl::StrReplaceAll(kChartLicence, {{"&", "&amp;"}, {"<", "&lt;"}});
  return absl::StrReplaceAll(kMarkup, {{"{{policy}}", policy},
                                       {"{{style}}", kStyle},
                                       {"{{chart_licence}}", licence},
                                       {"{{data}}", data},
                                       {"{{chart_script}}", kChartScript},
                                       {"{{script}}", kScript}});
}

}  // namespace

std::string DashboardPage() { return Page("null", "'self'"); }

std::string ReportPage(const std::string& job_view) { return Page(job_view, "'none'"); }

}  // namespace hone
