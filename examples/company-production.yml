# What differs in production:
#   rabbit-setup plan examples/company --overlay examples/company-production.yml
# It stands outside the folder, since every YAML file in a folder is loaded.
connections:
  default: {url: "https://mq.example.com", user: deploy, password: "${MQ_PASSWORD}"}
users:
  shop-checkout: {password: "${SHOP_CHECKOUT_PASSWORD}"}
  shop-returns: {password: "${SHOP_RETURNS_PASSWORD}"}
  shop-charges: {password: "${SHOP_CHARGES_PASSWORD}"}
  shop-billing: {password: "${SHOP_BILLING_PASSWORD}"}
  shop-warehouse: {password: "${SHOP_WAREHOUSE_PASSWORD}"}
  shop-carriers: {password: "${SHOP_CARRIERS_PASSWORD}"}
  content-products: {password: "${CONTENT_PRODUCTS_PASSWORD}"}
  content-search: {password: "${CONTENT_SEARCH_PASSWORD}"}
  content-pictures: {password: "${CONTENT_PICTURES_PASSWORD}"}
  content-video: {password: "${CONTENT_VIDEO_PASSWORD}"}
  customers-identity: {password: "${CUSTOMERS_IDENTITY_PASSWORD}"}
  customers-privacy: {password: "${CUSTOMERS_PRIVACY_PASSWORD}"}
  customers-mail: {password: "${CUSTOMERS_MAIL_PASSWORD}"}
  customers-mobile: {password: "${CUSTOMERS_MOBILE_PASSWORD}"}
  customers-helpdesk: {password: "${CUSTOMERS_HELPDESK_PASSWORD}"}
  customers-reviews: {password: "${CUSTOMERS_REVIEWS_PASSWORD}"}
budgets:
  shop-database: {limit: 500}
vhosts:
  shop:
    limits: {max-connections: 1000}
    queues:
      orders.reserve:
        workers: {min: 4, max: 40}
  content:
    limits: {max-connections: 500}
  customers:
    limits: {max-connections: 500}
    queues:
      messaging.email:
        retry: [1m, 10m, 1h, 6h]
