//! One instance of the service.

use std::env;

use anyhow::Context;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use cache_postgres::Feed;
use cache_runtime::Cache;
use sqlx::{Executor, PgPool};
use tokio::net::TcpListener;

use crate::repository::{self, SCHEMA, Shop, tables};

/// Prints its URL, and serves until Ctrl-C.
pub async fn serve() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let variable = |name| env::var(name).context(name);
    let cache = Cache::builder().prefix("example-pg-shop:").redis(variable("REDIS_URL")?)?;
    cache.install()?;
    let db = PgPool::connect(&variable("DATABASE_URL")?).await?;
    db.execute(SCHEMA).await?;

    let feed = Feed::named("example_shop");
    feed.migrate(&db, tables()).await?;
    let feed = feed.start(&cache, &db, tables()).await?;
    tokio::spawn(repository::keep_filter_built(db.clone()));

    let routes = Router::new()
        .route("/shops", post(insert))
        .route("/shops/{id}", get(read).put(update))
        .route("/cities/{city}/shops", get(list).delete(close))
        .with_state(db)
        .route("/health", get(health).with_state(feed.clone()))
        .layer(middleware::from_fn_with_state(feed, sync_after_writes));
    let address = variable("SHOP_ADDRESS").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener = TcpListener::bind(&address).await.context(address)?;
    println!("http://{}", listener.local_addr()?);
    let interrupted = async { _ = tokio::signal::ctrl_c().await };
    axum::serve(listener, routes).with_graceful_shutdown(interrupted).await?;
    Ok(cache.shutdown().await?)
}

/// A client reads its own write on its next request, whichever instance that reaches.
async fn sync_after_writes(State(feed): State<Feed>, request: Request, next: Next) -> Response {
    let may_write = !request.method().is_safe();
    let response = next.run(request).await;
    // The write stands either way, and its eviction waits in the outbox.
    if may_write && let Err(error) = feed.sync().await {
        tracing::warn!(%error, "a write will be evicted late");
    }
    response
}

type Reply<T> = Result<T, StatusCode>;

async fn read(db: State<PgPool>, Path(id): Path<i64>) -> Reply<Json<Shop>> {
    repository::shop(&db, id).await.map_err(failed)?.map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn list(db: State<PgPool>, city: Path<String>) -> Reply<Json<Vec<Shop>>> {
    repository::shops_in(&db, &city).await.map(Json).map_err(failed)
}

async fn insert(db: State<PgPool>, shop: Json<Shop>) -> Reply<(StatusCode, Json<i64>)> {
    Ok((StatusCode::CREATED, Json(repository::insert(&db, &shop).await.map_err(failed)?)))
}

async fn update(db: State<PgPool>, Path(id): Path<i64>, shop: Json<Shop>) -> Reply<StatusCode> {
    let exists = repository::update(&db, id, &shop).await.map_err(failed)?;
    Ok(if exists { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND })
}

async fn close(db: State<PgPool>, city: Path<String>) -> Reply<StatusCode> {
    repository::close_city(&db, &city).await.map(|()| StatusCode::NO_CONTENT).map_err(failed)
}

async fn health(feed: State<Feed>) -> (StatusCode, String) {
    match feed.health() {
        Ok(()) => (StatusCode::OK, feed.stats().to_string()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}

#[expect(clippy::needless_pass_by_value, reason = "`map_err` hands the error over")]
fn failed(error: sqlx::Error) -> StatusCode {
    tracing::error!(%error, "a query failed");
    StatusCode::INTERNAL_SERVER_ERROR
}
