//! The shop repository served by axum. The handlers know nothing of the cache.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use shop::service::{Failure, Ids, Page, Service, View};
use shop::{NewShop, Shop, ShopUpdate, Transfer, ViewedCard};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (service, listener) = Service::start().await?;
    let routes = Router::new()
        .route("/shops", get(read_many).post(insert))
        .route("/shops/{id}", get(read).put(update).delete(delete))
        .route("/cities/{city}/shops", get(list))
        .route("/cities/{city}/storefront", get(storefront))
        .route("/owners/{id}/name", put(rename_owner))
        .route("/shops/{id}/owner", put(set_owner))
        .route("/viewers/{viewer}/follows/{shop}", put(follow))
        .route("/transfers", post(transfer))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .with_state(service.clone());
    axum::serve(TcpListener::from_std(listener)?, routes)
        .with_graceful_shutdown(async { tokio::signal::ctrl_c().await.expect("a signal handler") })
        .await?;
    Ok(service.cache.shutdown().await?)
}

async fn read(service: State<Service>, Path(id): Path<i64>) -> Result<Json<Shop>> {
    let shop = shop::shop(&service.db, id).await?;
    Ok(Json(shop.ok_or(Failure::NoSuchShop)?))
}

async fn read_many(service: State<Service>, query: Query<Ids>) -> Result<Json<Vec<Shop>>> {
    Ok(Json(shop::shops(&service.db, &query.ids).await?))
}

async fn list(
    service: State<Service>,
    city: Path<String>,
    query: Query<Page>,
) -> Result<Json<Vec<Shop>>> {
    Ok(Json(shop::shops_in(&service.db, &city, query.page).await?))
}

async fn insert(service: State<Service>, new: Json<NewShop>) -> Result<(StatusCode, Json<Shop>)> {
    let shop = shop::insert_shop(&service.db, &new).await?;
    Ok((StatusCode::CREATED, Json(shop)))
}

async fn update(
    service: State<Service>,
    Path(id): Path<i64>,
    update: Json<ShopUpdate>,
) -> Result<Json<Shop>> {
    let shop = shop::update_shop(&service.db, id, &update).await?;
    Ok(Json(shop.ok_or(Failure::NoSuchShop)?))
}

async fn delete(service: State<Service>, Path(id): Path<i64>) -> Result<StatusCode> {
    let shop = shop::shop(&service.db, id).await?;
    shop::delete_shop(&service.db, &shop.ok_or(Failure::NoSuchShop)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn transfer(service: State<Service>, transfer: Json<Transfer>) -> Result<StatusCode> {
    shop::transfer_stock(&service.db, &transfer).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn storefront(
    service: State<Service>,
    city: Path<String>,
    view: Query<View>,
) -> Result<Json<Vec<ViewedCard>>> {
    Ok(Json(shop::storefront(&service.db, &city, view.page, view.viewer).await?))
}

async fn rename_owner(
    service: State<Service>,
    Path(id): Path<i64>,
    name: Json<String>,
) -> Result<StatusCode> {
    let exists = shop::rename_owner(&service.db, id, &name).await?;
    Ok(exists.then_some(StatusCode::NO_CONTENT).ok_or(Failure::NoSuchOwner)?)
}

async fn set_owner(
    service: State<Service>,
    Path(id): Path<i64>,
    Json(owner): Json<i64>,
) -> Result<StatusCode> {
    let exists = shop::set_owner(&service.db, id, owner).await?;
    Ok(exists.then_some(StatusCode::NO_CONTENT).ok_or(Failure::NoSuchOwner)?)
}

async fn follow(
    service: State<Service>,
    Path((viewer, shop)): Path<(i64, i64)>,
    Json(is_followed): Json<bool>,
) -> Result<StatusCode> {
    shop::set_followed(&service.db, viewer, shop, is_followed).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn health(service: State<Service>) -> (StatusCode, String) {
    match service.health().await {
        Ok(stats) => (StatusCode::OK, stats),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
    }
}

async fn metrics(service: State<Service>) -> String {
    service.metrics.render()
}

type Result<T> = std::result::Result<T, HttpError>;

struct HttpError(Failure);

impl<E: Into<Failure>> From<E> for HttpError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status()).expect("a valid status");
        (status, self.0.to_string()).into_response()
    }
}
