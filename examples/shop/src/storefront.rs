//! A page that joins shops, their owners and a flag of the viewer's.
//!
//! Each part is cached under a key of its own, and each write names only what it changes. The cache
//! finds the pages that were built on it.

use std::collections::{BTreeSet, HashMap};

use cache_runtime::{cached, evict};
use serde::{Deserialize, Serialize};
use sqlx::{SqlitePool, query, query_as, query_scalar};

use crate::{Owner, Shop, shops_in};

/// What every viewer sees of a shop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub shop: Shop,
    pub owner: Option<Owner>,
}

/// What one viewer sees of it.
#[derive(Debug, Serialize)]
pub struct ViewedCard {
    #[serde(flatten)]
    pub card: Card,
    pub is_followed: bool,
}

/// Not cached itself, as that would take an entry for each viewer and page.
pub async fn storefront(
    db: &SqlitePool,
    city: &str,
    page: u32,
    viewer: i64,
) -> sqlx::Result<Vec<ViewedCard>> {
    let (cards, followed) = (cards(db, city, page).await?, followed(db, viewer).await?);
    let view = |card: Card| ViewedCard { is_followed: followed.contains(&card.shop.id), card };
    Ok(cards.into_iter().map(view).collect())
}

/// No write names this key. It depends on the list of ids, on each shop and on each owner.
#[cached(key = "city:<city>:cards:<page>", ttl = "5m")]
async fn cards(db: &SqlitePool, city: &str, page: u32) -> sqlx::Result<Vec<Card>> {
    let shops = shops_in(db, city, page).await?;
    let mut owners = owners_of(db, shops.iter().map(|shop| shop.id).collect()).await?;
    Ok(shops.into_iter().map(|shop| Card { owner: owners.remove(&shop.id), shop }).collect())
}

/// Only the query knows who owns a shop, so each row's tag comes from its result.
#[cached(key = "shop:<id>:owner", each(id in ids), tags = ["owner:<result.id>"], ttl = "5m")]
async fn owners_of(db: &SqlitePool, ids: Vec<i64>) -> sqlx::Result<HashMap<i64, Owner>> {
    let rows: Vec<(i64, i64, String)> = query_as(
        "SELECT shop_id, owners.id, name FROM ownerships JOIN owners ON owners.id = owner_id
         WHERE shop_id IN (SELECT value FROM json_each(?))",
    )
    .bind(serde_json::json!(ids).to_string())
    .fetch_all(db)
    .await?;
    Ok(rows.into_iter().map(|(shop, id, name)| (shop, Owner { id, name })).collect())
}

#[cached(key = "viewer:<viewer>:follows", ttl = "5m")]
async fn followed(db: &SqlitePool, viewer: i64) -> sqlx::Result<BTreeSet<i64>> {
    let ids = query_scalar::<_, i64>("SELECT shop_id FROM follows WHERE viewer = ?").bind(viewer);
    Ok(ids.fetch_all(db).await?.into_iter().collect())
}

/// Returns whether there is such an owner.
#[evict(tags = ["owner:<id>"])]
pub async fn rename_owner(db: &SqlitePool, id: i64, name: &str) -> sqlx::Result<bool> {
    let update = query("UPDATE owners SET name = ? WHERE id = ?").bind(name).bind(id);
    Ok(update.execute(db).await?.rows_affected() > 0)
}

/// Returns whether there is such an owner.
#[evict(key = "shop:<id>:owner")]
pub async fn set_owner(db: &SqlitePool, id: i64, owner: i64) -> sqlx::Result<bool> {
    let replace = query("REPLACE INTO ownerships SELECT ?, id FROM owners WHERE id = ?");
    Ok(replace.bind(id).bind(owner).execute(db).await?.rows_affected() > 0)
}

#[evict(key = "viewer:<viewer>:follows")]
pub async fn set_followed(
    db: &SqlitePool,
    viewer: i64,
    shop: i64,
    is_followed: bool,
) -> sqlx::Result<()> {
    let statement = if is_followed {
        "REPLACE INTO follows VALUES (?, ?)"
    } else {
        "DELETE FROM follows WHERE viewer = ? AND shop_id = ?"
    };
    query(statement).bind(viewer).bind(shop).execute(db).await?;
    Ok(())
}
