use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqliteRow;
use sqlx::{FromRow, Row};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shop {
    pub id: i64,
    pub name: String,
    pub city: String,
    pub stock: u32,
}

// Not derived: sqlx's macros would compile SQLite a second time.
impl FromRow<'_, SqliteRow> for Shop {
    fn from_row(row: &SqliteRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            name: row.try_get("name")?,
            city: row.try_get("city")?,
            stock: row.try_get("stock")?,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub id: i64,
    pub name: String,
}

#[derive(Debug, Deserialize)]
pub struct NewShop {
    pub name: String,
    pub city: String,
    pub stock: u32,
}

#[derive(Debug, Deserialize)]
pub struct ShopUpdate {
    pub name: String,
    pub stock: u32,
}

/// Stock that moves between two shops.
#[derive(Debug, Deserialize)]
pub struct Transfer {
    pub from: i64,
    pub to: i64,
    pub count: u32,
}
