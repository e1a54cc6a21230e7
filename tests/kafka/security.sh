#!/usr/bin/env bash
# The part of the `kafka` script that serves --secure.

# Makes NAME.key and NAME.pem in the present folder, and NAME-keystore.pem, which holds both for Java.
certify() {
  local name=$1
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 -subj "/CN=$name" \
    -keyout "$name.key" -out "$name.pem" "${@:2}" 2>openssl.log || fail "openssl failed: $(<openssl.log)"
  cat "$name.key" "$name.pem" >"$name-keystore.pem"
}

# Makes certificates in a new folder, and adds to configs and format_options.
secure() {
  local tls=$1 login=org.apache.kafka.common.security user users='' listener mechanism
  local signed=(-CA ca.pem -CAkey ca.key -addext 'basicConstraints=CA:FALSE')
  mkdir "$tls"
  (
    cd "$tls" || exit
    certify ca
    certify broker "${signed[@]}" -addext 'subjectAltName=IP:127.0.0.1'
    certify service "${signed[@]}"
  )

  local properties=(
    'authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer'
    'super.users=User:ANONYMOUS;User:service;User:CN=service'
    'listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,MUTUAL_TLS:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL'
    'listener.name.mutual_tls.ssl.client.auth=required'
    'sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER'
    'ssl.keystore.type=PEM' "ssl.keystore.location=$tls/broker-keystore.pem"
    'ssl.truststore.type=PEM' "ssl.truststore.location=$tls/ca.pem"
  )
  for user in service alice bob; do users+=" user_$user=\"$user-secret\""; done
  for listener in listener.name.sasl_plaintext listener.name.sasl_ssl; do
    properties+=(
      "$listener.plain.sasl.jaas.config=$login.plain.PlainLoginModule required$users;"
      "$listener.scram-sha-256.sasl.jaas.config=$login.scram.ScramLoginModule required;"
      "$listener.scram-sha-512.sasl.jaas.config=$login.scram.ScramLoginModule required;"
      "$listener.oauthbearer.sasl.jaas.config=$login.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\";"
    )
  done
  # The user's own come last, and so win.
  configs=("${properties[@]}" "${configs[@]}")
  for mechanism in SCRAM-SHA-256 SCRAM-SHA-512; do
    format_options+=(--add-scram "$mechanism=[name=service,password=service-secret]")
  done
}
