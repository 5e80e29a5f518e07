//! The shop repository served by Actix Web. Each worker has a tokio runtime of its own, and all
//! of them share the one installed cache.

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, Query};
use actix_web::{App, HttpResponse, HttpServer, ResponseError, delete, get, post, put};
use shop::service::{Failure, Ids, Page, Service, View};
use shop::{NewShop, Shop, ShopUpdate, Transfer, ViewedCard};

const WORKERS: usize = 4;

#[actix_web::main]
async fn main() -> anyhow::Result<()> {
    let (service, listener) = Service::start().await?;
    let data = Data::new(service.clone());
    HttpServer::new(move || {
        App::new()
            .app_data(data.clone())
            .service((read, read_many, list))
            .service((insert, update, remove, transfer))
            .service((storefront, rename_owner, set_owner, follow))
            .service((health, metrics))
    })
    .workers(WORKERS)
    .listen(listener)?
    .run()
    .await?;
    Ok(service.cache.shutdown().await?)
}

#[get("/shops/{id}")]
async fn read(service: Data<Service>, id: Path<i64>) -> Result<Json<Shop>> {
    let shop = shop::shop(&service.db, *id).await?;
    Ok(Json(shop.ok_or(Failure::NoSuchShop)?))
}

#[get("/shops")]
async fn read_many(service: Data<Service>, query: Query<Ids>) -> Result<Json<Vec<Shop>>> {
    Ok(Json(shop::shops(&service.db, &query.ids).await?))
}

#[get("/cities/{city}/shops")]
async fn list(
    service: Data<Service>,
    city: Path<String>,
    query: Query<Page>,
) -> Result<Json<Vec<Shop>>> {
    Ok(Json(shop::shops_in(&service.db, &city, query.page).await?))
}

#[post("/shops")]
async fn insert(service: Data<Service>, new: Json<NewShop>) -> Result<HttpResponse> {
    let shop = shop::insert_shop(&service.db, &new).await?;
    Ok(HttpResponse::Created().json(shop))
}

#[put("/shops/{id}")]
async fn update(
    service: Data<Service>,
    id: Path<i64>,
    body: Json<ShopUpdate>,
) -> Result<Json<Shop>> {
    let shop = shop::update_shop(&service.db, *id, &body).await?;
    Ok(Json(shop.ok_or(Failure::NoSuchShop)?))
}

#[delete("/shops/{id}")]
async fn remove(service: Data<Service>, id: Path<i64>) -> Result<HttpResponse> {
    let shop = shop::shop(&service.db, *id).await?;
    shop::delete_shop(&service.db, &shop.ok_or(Failure::NoSuchShop)?).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[post("/transfers")]
async fn transfer(service: Data<Service>, body: Json<Transfer>) -> Result<HttpResponse> {
    shop::transfer_stock(&service.db, &body).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[get("/cities/{city}/storefront")]
async fn storefront(
    service: Data<Service>,
    city: Path<String>,
    view: Query<View>,
) -> Result<Json<Vec<ViewedCard>>> {
    Ok(Json(shop::storefront(&service.db, &city, view.page, view.viewer).await?))
}

#[put("/owners/{id}/name")]
async fn rename_owner(
    service: Data<Service>,
    id: Path<i64>,
    name: Json<String>,
) -> Result<HttpResponse> {
    let exists = shop::rename_owner(&service.db, *id, &name).await?;
    Ok(exists.then(|| HttpResponse::NoContent().finish()).ok_or(Failure::NoSuchOwner)?)
}

#[put("/shops/{id}/owner")]
async fn set_owner(
    service: Data<Service>,
    id: Path<i64>,
    owner: Json<i64>,
) -> Result<HttpResponse> {
    let exists = shop::set_owner(&service.db, *id, *owner).await?;
    Ok(exists.then(|| HttpResponse::NoContent().finish()).ok_or(Failure::NoSuchOwner)?)
}

#[put("/viewers/{viewer}/follows/{shop}")]
async fn follow(
    service: Data<Service>,
    path: Path<(i64, i64)>,
    is_followed: Json<bool>,
) -> Result<HttpResponse> {
    let (viewer, shop) = *path;
    shop::set_followed(&service.db, viewer, shop, *is_followed).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[get("/health")]
async fn health(service: Data<Service>) -> HttpResponse {
    match service.health().await {
        Ok(stats) => HttpResponse::Ok().body(stats),
        Err(reason) => HttpResponse::ServiceUnavailable().body(reason),
    }
}

#[get("/metrics")]
async fn metrics(service: Data<Service>) -> String {
    service.metrics.render()
}

type Result<T> = std::result::Result<T, HttpError>;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct HttpError(#[from] Failure);

impl From<sqlx::Error> for HttpError {
    fn from(error: sqlx::Error) -> Self {
        Self(error.into())
    }
}

impl ResponseError for HttpError {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.0.status()).expect("a valid status")
    }
}
