//! The static files of the web page, embedded from `console/` at compile time.

use bytes::Bytes;
use hyper::StatusCode;

use super::error::{ApiError, ApiResult};

/// Cargo rebuilds the crate when one of these files changes, but does not detect a new file.
#[derive(rust_embed::Embed)]
#[folder = "console"]
#[include = "*.{html,css,js,svg}"]
#[exclude = "node_modules/*"]
struct Assets;

/// Returns the media type and content of the file at the URL path `path`.
pub fn get_asset(path: &str) -> ApiResult<(&'static str, Bytes)> {
    let name = if path == "/" { "index.html" } else { path.trim_start_matches('/') };
    let file = Assets::get(name).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "there is no such page"))?;
    let media_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    Ok((media_type, Bytes::from_owner(file.data)))
}
