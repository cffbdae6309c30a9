# With no storages or lakes named here, everything lives in .millrace/.
variables:
  f/shop/api_url: "${SHOP_API_URL}"
