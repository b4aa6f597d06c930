//! Fuzz targets for the payload decoders and the path parser.

use std::sync::Arc;

use serde_json::{Value as Json, json};
use telemetry_processor::codec::{self, EncodedIdentity, Encoding};
use telemetry_processor::config::{ConfigFile, HostEnvironment};
use telemetry_processor::message::{Arena, Delivery, Format, Message, Path, ProcessorIdentity, Value};
use telemetry_processor::route::{Destination, LOCAL_SOURCE_INDEX, OutputHandler, Record, Router, Target};
use telemetry_processor::storage::disk::MemoryDisk;
use telemetry_processor::topology;

/// Checks that the body of a decodable `payload` survives identity replacement, packing and each encoding.
pub fn check_envelope(payload: &[u8]) {
    let arena = &Arena::new();
    let delivery = Delivery { payload, ..Delivery::default() };
    let Ok(message) = codec::decode(arena, &delivery) else { return };
    assert_eq!(decode_payload(arena, message.format, payload).body, message.body);

    let identity = ProcessorIdentity::new(vec![("device".into(), "gw".into())], "tp".into(), vec![], false);
    let mut rewritten = Vec::new();
    EncodedIdentity::new(identity.to_identity(arena, "route")).replace_in_payload(
        message.format,
        payload,
        &mut rewritten,
    );
    let rewritten = decode_payload(arena, message.format, &rewritten);
    assert_eq!(rewritten.body, message.body);
    assert_eq!(identity.matches_identity(rewritten.envelope.identity, arena), message.has_envelope());

    let mut packed = Vec::new();
    codec::pack(message.body, &mut packed);
    assert_eq!(codec::unpack(arena, &packed), message.body);

    for encoding in [Encoding::Auto, Encoding::Json, Encoding::Protobuf, Encoding::Body] {
        if let Ok(converted) = encoding.convert_message(&message.with_body(message.body)) {
            let mut encoded = Vec::new();
            let format = codec::encode(&converted, &mut encoded);
            let body = decode_payload(arena, format, &encoded).body;
            // A typed protobuf body adds derived timestamps and renames some keys.
            assert!(format == Format::Protobuf || body == message.body, "{body} was {}", message.body);
        }
    }
    if message.has_envelope() {
        let view = codec::to_sink_json(&message, ("more", Value::Null)).to_string();
        serde_json::from_str::<Json>(&view).unwrap();
    }
}

fn decode_payload<'a>(arena: &'a Arena, format: Format, payload: &[u8]) -> Message<'a> {
    let delivery = arena.alloc(Delivery { payload: arena.alloc_slice_copy(payload), ..Delivery::default() });
    codec::decode_as(format, arena, delivery).unwrap()
}

/// Checks a path's text round trip and its evaluation. The first line of `input` is the path, and the rest a payload.
pub fn check_path(input: &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let Ok(path) = String::from_utf8_lossy(parts.next().unwrap_or_default()).parse::<Path>() else { return };
    assert!(path.to_string().parse::<Path>().unwrap() == path);

    let delivery = Delivery { topic: "a/é/", payload: parts.next().unwrap_or_default(), ..Delivery::default() };
    let arena = Arena::new();
    let mut values = Vec::new();
    if let Ok(message) = codec::decode(&arena, &delivery) {
        path.for_each(&message, |value| values.push(value));
        assert_eq!(path.find_first(&message), values.first().copied());
    }
}

/// Sends `payload` as each Sparkplug message type, and checks that every output is a signal update in JSON.
pub fn check_sparkplug(payload: &[u8]) {
    let mut route = SingleRoute::new(json!({"decode": "sparkplug"}));
    for topic in ["NDATA/n", "NBIRTH/n", "DBIRTH/n/d", "DDATA/n/d", "NDATA/n", "DDEATH/n/d", "NDEATH/n"] {
        for update in route.process_message(&format!("spBv1.0/g/{topic}"), payload).payloads {
            let update: Json = serde_json::from_slice(&update).unwrap();
            assert!(update["body"]["signal"]["id"].is_string(), "{update}");
        }
    }
}

/// Checks that a decodable JSON or CBOR event, when encoded as CBOR, is decodable again.
pub fn check_edgex(payload: &[u8]) {
    let options = json!({"version": 4, "messageType": "request", "contentType": "application/cbor"});
    let mut route = SingleRoute::new(json!({"decode": "edgex", "publish": {"encode": {"edgex": options}}}));
    for encoded in route.process_message("t", payload).payloads {
        let RouteResults { payloads, errors } = route.process_message("t", &encoded);
        // A request adds one nesting level to the event, which can exceed the depth limit.
        assert!((payloads.len(), errors.len()) == (1, 0) || errors.contains("too deep"), "{errors}");
    }
}

/// A router with one route, whose target is a stream.
struct SingleRoute(Router);

#[derive(Default)]
struct RouteResults {
    payloads: Vec<Vec<u8>>,
    errors: String,
}

impl SingleRoute {
    fn new(mut route: Json) -> Self {
        route["id"] = json!("r");
        route["subscribe"] = json!(["#"]);
        route["target"] = json!("stream:s");
        let config = json!({
            "messaging": {"local": {"host": "127.0.0.1", "port": 1883, "clientId": "tp"}},
            "component": {"instances": [route]},
            "streaming": {"streams": [{"name": "s", "sink": {"type": "file", "dir": "s", "format": "jsonl"}}]},
        });
        let host = HostEnvironment {
            thing_name: "gw".into(),
            disk: Arc::new(MemoryDisk::default()),
            ..HostEnvironment::default()
        };
        let file = ConfigFile { name: "config.json".into(), text: config.to_string() };
        let plan = topology::load_config(file, None, &host).0.unwrap();
        SingleRoute(Router::new(plan.routes, plan.identity))
    }

    fn process_message(&mut self, topic: &str, payload: &[u8]) -> RouteResults {
        let mut results = RouteResults::default();
        self.0.push(LOCAL_SOURCE_INDEX, &Delivery { topic, payload, ..Delivery::default() }, false, &mut results);
        results
    }
}

impl OutputHandler for RouteResults {
    fn send_record(&mut self, _: usize, target: &Target, _: Destination, record: &Record) {
        if let Target::Stream(_) = target {
            self.payloads.push(record.payload.into());
        }
    }

    fn is_full(&self, _: Destination) -> bool {
        false
    }

    fn reject_message(&mut self, _: &str, _: &Delivery, error: &str) {
        self.errors += error;
    }
}
