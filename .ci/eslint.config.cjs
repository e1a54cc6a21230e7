module.exports = [
  require("@eslint/js").configs.recommended,
  // tsc checks these, and knows the names that browsers and Node.js define.
  { files: ["broker-sim/src/control/dashboard/page/*.js", "tests/dashboard/*.js"], rules: { "no-undef": "off" } },
];
