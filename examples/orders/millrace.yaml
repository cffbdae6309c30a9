variables:
  f/orders/password: "${SHOP_PASSWORD}"
