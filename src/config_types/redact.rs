//! Redacts secrets in logs, published messages and command replies.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// The text that replaces a secret.
pub const REDACTED: &str = "***";

/// Returns whether the name `key` indicates a secret value. Case and the separators `_`, `-` and `.` are ignored.
pub fn is_secret_key(key: &str) -> bool {
    let key = key.to_lowercase().replace(['_', '-', '.'], "");
    key == "pin" || ["password", "secret", "token", "privatekey", "keypem"].iter().any(|word| key.contains(word))
}

/// Replaces URL credentials, PEM private keys and assignments such as `password=…` in `text` with [`REDACTED`].
pub fn redact_secrets(text: &str) -> Cow<'_, str> {
    static SECRET_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let url_credentials = r"(?<url>://)[^/\s]*(?<at>@)";
        let private_key = r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*-----|$)";
        let assignment = r#"(?<name>(?i:password|secret|token)\w*\s*=\s*)(?:"[^"]*"|'[^']*'|[^\s&;]+)"#;
        Regex::new(&[url_credentials, private_key, assignment].join("|")).expect("the constant pattern is valid")
    });
    // These substring checks avoid compiling the regex, and allocating its memory, until a text may contain a secret.
    let may_have_assignment = text.contains('=') && is_secret_key(text);
    if may_have_assignment || (text.contains('@') && text.contains("://")) || text.contains("PRIVATE KEY") {
        SECRET_PATTERN.replace_all(text, "${url}${name}***${at}")
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redacts_only_the_secret() {
        assert_eq!(redact_secrets("at postgres://me:p@ss@db/x?a=1"), "at postgres://***@db/x?a=1");
        assert_eq!(redact_secrets(r#"host=a Password="b c" clientSecret=d;"#), "host=a Password=*** clientSecret=***;");
        assert_eq!(redact_secrets("k -----BEGIN EC PRIVATE KEY-----\nAA\n-----END EC PRIVATE KEY-----."), "k ***.");
        assert_eq!(redact_secrets("https://example.com/a@b"), "https://example.com/a@b");
    }
}
