//! A stored value as JSON. `serde_json::Value` would reorder its fields, and refuse bytes and maps
//! whose keys are not text.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::Value;

pub enum Json {
    Plain(Value),
    List(Vec<Json>),
    Map(Vec<(String, Json)>),
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Plain(value) => value.serialize(serializer),
            Self::List(items) => serializer.collect_seq(items),
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(k, v)| (k, v))),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor)
    }
}

struct JsonVisitor;

macro_rules! visit_plain {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Json, E> {
            Ok(Json::Plain(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Json;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    visit_plain!(
        visit_bool(bool),
        visit_u64(u64),
        visit_i64(i64),
        visit_str(&str),
        visit_bytes(&[u8])
    );

    /// Through its text, or 0.1 would print as 0.10000000149011612.
    fn visit_f32<E: serde::de::Error>(self, value: f32) -> Result<Json, E> {
        self.visit_f64(value.to_string().parse().map_err(E::custom)?)
    }

    /// JSON has no number for a NaN or an infinity.
    fn visit_f64<E>(self, value: f64) -> Result<Json, E> {
        Ok(Json::Plain(if value.is_finite() { value.into() } else { value.to_string().into() }))
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Plain(Value::Null))
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Json, D::Error> {
        Json::deserialize(inner)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Json, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Json::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry()? {
            let key = match key {
                Json::Plain(Value::String(text)) => text,
                other => serde_json::to_string(&other).map_err(serde::de::Error::custom)?,
            };
            entries.push((key, value));
        }
        Ok(Json::Map(entries))
    }
}
