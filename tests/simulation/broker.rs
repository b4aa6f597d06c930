//! [`SimulatedBroker`], the broker's side of one persistent MQTT 5 session. It uses rumqttc's packet codec.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Bytes, BytesMut};
use rumqttc::v5::mqttbytes::v5::{self, Packet};
use rumqttc::v5::mqttbytes::{QoS, matches};

#[derive(Default)]
pub struct SimulatedBroker {
    pub max_in_flight: usize,
    /// The broker assigns the lowest unused packet id instead of the next one in sequence.
    pub reuses_packet_ids: bool,
    pub to_client: BytesMut,
    pub from_client: BytesMut,
    /// The topic and payload of each message that the client has published.
    pub published: Vec<(String, Bytes)>,
    is_connected: bool,
    has_session: bool,
    filters: BTreeMap<String, usize>,
    queue: VecDeque<v5::Publish>,
    in_flight: VecDeque<v5::Publish>,
    last_packet_id: u16,
}

impl SimulatedBroker {
    pub fn filter_count(&self) -> usize {
        self.filters.len()
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_empty()
    }

    /// Queues one copy of the message for each matching filter, as Mosquitto does.
    pub fn publish(&mut self, topic: &str, payload: String) {
        for (_, &id) in self.filters.iter().filter(|(filter, _)| matches(topic, filter)) {
            let properties = v5::PublishProperties { subscription_identifiers: vec![id], ..Default::default() };
            self.queue.push_back(v5::Publish::new(topic, QoS::AtLeastOnce, payload.clone(), Some(properties)));
        }
    }

    pub fn disconnect(&mut self) {
        self.is_connected = false;
        self.to_client.clear();
        self.from_client.clear();
    }

    pub fn process_packets(&mut self) {
        while let Ok(packet) = Packet::read(&mut self.from_client, None) {
            self.handle_packet(packet);
        }
        while self.is_connected
            && self.in_flight.len() < self.max_in_flight
            && let Some(mut publish) = self.queue.pop_front()
        {
            let is_unused = |id: &u16| self.in_flight.iter().all(|other| other.pkid != *id);
            self.last_packet_id = if self.reuses_packet_ids {
                (1..).find(is_unused).unwrap()
            } else {
                self.last_packet_id % u16::MAX + 1
            };
            publish.pkid = self.last_packet_id;
            self.send_packet(Packet::Publish(publish.clone()));
            self.in_flight.push_back(v5::Publish { dup: true, ..publish });
        }
    }

    fn handle_packet(&mut self, packet: Packet) {
        match packet {
            Packet::Connect(..) => {
                let session_present = std::mem::replace(&mut self.has_session, true);
                self.send_packet(Packet::ConnAck(v5::ConnAck {
                    session_present,
                    code: v5::ConnectReturnCode::Success,
                    properties: None,
                }));
                self.in_flight.clone().into_iter().for_each(|publish| self.send_packet(Packet::Publish(publish)));
                self.is_connected = true;
            }
            Packet::Subscribe(v5::Subscribe { pkid, filters, properties }) => {
                self.filters.insert(filters[0].path.clone(), properties.unwrap().id.unwrap());
                let return_codes = vec![v5::SubscribeReasonCode::Success(QoS::AtLeastOnce)];
                self.send_packet(Packet::SubAck(v5::SubAck { pkid, return_codes, properties: None }));
            }
            Packet::Unsubscribe(unsubscribe) => _ = self.filters.remove(&unsubscribe.filters[0]),
            Packet::PubAck(ack) => {
                assert_eq!(self.in_flight.pop_front().map(|first| first.pkid), Some(ack.pkid), "out of order")
            }
            Packet::Publish(publish) => {
                self.published.push((String::from_utf8(publish.topic.into()).unwrap(), publish.payload));
                self.send_packet(Packet::PubAck(v5::PubAck::new(publish.pkid, None)));
            }
            Packet::PingReq(_) => self.send_packet(Packet::PingResp(v5::PingResp)),
            other => panic!("unexpected {other:?}"),
        }
    }

    fn send_packet(&mut self, packet: Packet) {
        packet.write(&mut self.to_client, None).unwrap();
    }
}
