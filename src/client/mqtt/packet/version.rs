//! [`Version`], the protocol version. It is also the type of a broker's `protocol` config key.

/// A version of MQTT.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "serde_json::Value")]
#[schemars(extend("enum" = ["5", "3.1.1", 5]))]
pub enum Version {
    V3,
    V5,
}

impl TryFrom<serde_json::Value> for Version {
    type Error = &'static str;

    fn try_from(json: serde_json::Value) -> Result<Self, Self::Error> {
        match json.to_string().trim_matches('"') {
            "5" | "5.0" => Ok(Version::V5),
            "3.1.1" => Ok(Version::V3),
            _ => Err(r#"expected "5" or "3.1.1""#),
        }
    }
}
