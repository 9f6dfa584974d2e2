// A backend for Etsy's statsd that sums its counters over all flushes, and serves them and the gauges as JSON.
const http = require("http");

exports.init = (startupTime, config, events) => {
  const flushed = {};
  const add = (totals, counters) => {
    for (const [key, value] of Object.entries(counters)) totals[key] = (totals[key] || 0) + value;
    return totals;
  };

  let live; // statsd's own tables, which it keeps filling between flushes
  const server = http.createServer((request, response) => {
    response.end(JSON.stringify({ counters: add({ ...flushed }, live.counters), gauges: live.gauges }));
  });
  events.on("flush", (time, metrics) => {
    add(flushed, metrics.counters);
    if (!live) server.listen(config.totalsPort, "127.0.0.1");
    live = metrics;
  });
  return true;
};
