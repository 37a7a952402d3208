-- Every operation on one namespace. ARGV[1] names it, and `take` gives its arguments in turn.
-- `state` is a hash of the layout, the log's bounds, the number of records, counters ("c:"), writers ("w:")
-- and versions ("v:").
-- `values` and the sorted set `index` hold each record under its "v:" name. `log` is a stream.
local state, values, index, log = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local call, LAYOUT = redis.call, '1'
local MOST = 1000 -- Names in one command. Lua can pass only so many at once.

local taken = 0
local function take()
  taken = taken + 1
  return ARGV[taken]
end

local function digits(number)
  return string.format('%d', number)
end

-- Lua's numbers are doubles, so integers that round to the same one are compared as text.
local function greater(a, b)
  if a == b then return false end
  local x, y = tonumber(a), tonumber(b)
  if x ~= y then return x > y end
  if x < 0 then a, b = b, a end
  if #a ~= #b then return #a > #b end
  return a > b
end

-- A record is there only if both its value and its version are.
local function add_record(reply, name)
  local value, version = call('HGET', values, name), call('HGET', state, name)
  reply[#reply + 1] = name
  reply[#reply + 1] = version and value or ''
  reply[#reply + 1] = value and version or ''
end

local layout, trimmed, appended, records, lost =
  unpack(call('HMGET', state, 'layout', 'trimmed', 'appended', 'records', 'lost'))
trimmed, appended = tonumber(trimmed or 0), tonumber(appended or 0)
if greater(layout or LAYOUT, LAYOUT) then
  return redis.error_reply('LAYOUT ' .. layout .. ' is newer than this release. Upgrade ag2-tealtiger.')
end

-- The bounds of the stream itself, if there is one.
local function stream_bounds()
  local info = redis.pcall('XINFO', 'STREAM', log)
  for i = 1, type(info) == 'table' and #info or 0, 2 do
    if info[i] == 'last-generated-id' then
      local last, first = tonumber(info[i + 1]:match('%d+')), call('XRANGE', log, '-', '+', 'COUNT', 1)[1]
      return first and tonumber(first[1]:match('%d+')) - 1 or last, last
    end
  end
end

-- Makes the keys that are left agree again, and keeps all that they hold. Each writer is marked, and
-- `lost` is set for a process that starts later, so that both are told. Lost entries need no repair:
-- the bounds in `state` still cover them.
local function repair()
  call('ZREMRANGEBYRANK', index, 0, -1) -- First, because a full server allows it, and then the rest.
  for _, name in ipairs(call('HKEYS', state)) do
    local kind = name:sub(1, 2)
    if kind == 'w:' then
      call('HSET', state, name, call('HGET', state, name):match('%S+ %S+') .. ' lost')
    elseif kind == 'v:' and call('HEXISTS', values, name) == 0 then
      call('HDEL', state, name)
    end
  end
  local version = 'recovered.' .. table.concat(call('TIME'), '.')
  for _, name in ipairs(call('HKEYS', values)) do
    call('HSETNX', state, name, version)
    call('ZADD', index, '0', name)
  end
  lost = '1'
  call('HSET', state, 'layout', LAYOUT, 'trimmed', digits(trimmed), 'appended', digits(appended),
    'records', call('HLEN', values), 'lost', lost)
end

-- Any of the four keys may have been evicted or deleted.
local held_values = call('HLEN', values)
local damaged = held_values ~= call('ZCARD', index)
if layout then
  damaged = damaged or held_values == 0 and records ~= '0'
else
  local before_first, last = stream_bounds()
  trimmed, appended = before_first or 0, last or 0
  damaged = damaged or held_values > 0 or appended > 0
end
if damaged then repair() end

-- Redis 7 can say beforehand whether its access rules would stop a batch half way.
local function may_write(adds, has_records)
  local may = redis.acl_check_cmd
  return not may or may('XADD', log, '*', '', '') and may('HSET', state, '', '')
    and (not next(adds) or may('HINCRBY', state, '', '1') and may('HDEL', state, ''))
    and (not has_records or may('HDEL', values, '') and may('ZADD', index, '0', '') and may('ZREM', index, ''))
end

-- Redis cannot roll back, but once a script has written, it is not refused for want of memory.
-- So the first write here is always one that a full server refuses.
local function apply(writer, sequence, version, adds, entries, puts)
  for i = 1, entries do
    call('XADD', log, digits(appended + i) .. '-0', 'entry', take())
  end
  local last = digits(appended + entries)
  local position = entries > 0 and last or '0'
  call('HSET', state, writer, sequence .. ' ' .. position, 'appended', last, 'layout', LAYOUT)
  for name, amount in pairs(adds) do
    if call('HINCRBY', state, name, amount) == 0 then call('HDEL', state, name) end
  end
  local deletes = #ARGV > taken + 2 * puts
  for first = 1, puts, MOST do
    local versions, contents, members = {}, {}, {}
    for i = 1, 2 * math.min(MOST, puts - first + 1), 2 do
      local name = take()
      versions[i], contents[i], members[i] = name, name, '0'
      versions[i + 1], contents[i + 1], members[i + 1] = version, take(), name
    end
    call('HSET', state, unpack(versions))
    call('HSET', values, unpack(contents))
    call('ZADD', index, unpack(members))
  end
  for first = taken + 1, #ARGV, MOST do -- Deleted records and retired writers.
    local final = math.min(first + MOST - 1, #ARGV)
    call('HDEL', state, unpack(ARGV, first, final))
    call('HDEL', values, unpack(ARGV, first, final))
    call('ZREM', index, unpack(ARGV, first, final))
  end
  if puts > 0 or deletes or records ~= digits(held_values) then
    call('HSET', state, 'records', call('HLEN', values))
  end
  return position
end

-- Takes names, and returns them with what `state` holds under them.
local function read_state(count)
  local names, held = {}, {}
  for i = 1, count do names[i] = take() end
  for first = 1, count, MOST do
    for i, value in ipairs(call('HMGET', state, unpack(names, first, math.min(first + MOST - 1, count)))) do
      held[first + i - 1] = value
    end
  end
  return names, held
end

-- Returns the counters' values, the amounts to add by name, and whether all of them fit.
local function read_counters(count, names, held)
  local counters, adds, fits = {}, {}, true
  for i = 1, count do
    local name = names[i]
    local amount, least, most = string.match(take(), '(%S+) (%S+) (%S+)')
    counters[i] = held[i] or '0'
    if amount then
      fits = fits and not greater(least, counters[i]) and not greater(counters[i], most)
      if amount ~= '0' then adds[name] = amount end
    end
  end
  return table.concat(counters, ' '), adds, fits
end

-- Returns the outcome, the log position, and the counters as they were. Stale records go in `reply`.
local function commit(reply)
  local mode, sequence, version = take(), take(), take()
  local after, counts, expects, entries, puts = string.match(take(), '(%d+) (%d+) (%d+) (%d+) (%d+)')
  local names, held = read_state(counts + expects + 1)
  local counters, adds, fits = read_counters(tonumber(counts), names, held)
  local writer, last = names[#names], held[#names]
  local last_sequence, position, marked = string.match(last or '0 0', '(%S+) (%S+) ?(%S*)')
  if last and not greater(sequence, last_sequence) then
    -- WAIT covers only what this connection wrote, and the first try used another.
    if mode == 'replicate' then call('HSET', state, writer, last) end
    return 'repeat', sequence == last_sequence and position or '0', counters
  end
  if lost and after ~= '0' and expects ~= '0' then -- Somebody is told, even if no earlier writer is alive.
    call('HDEL', state, 'lost')
    return 'forgotten', '0', counters
  end
  if greater(after, marked == '' and last_sequence or '0') then return 'forgotten', '0', counters end
  for i = counts + 1, counts + expects do
    local expected, name = take(), names[i]
    if expected ~= (held[i] or '') and (expected ~= '' or call('HEXISTS', values, name) == 1) then
      add_record(reply, name)
    end
  end
  if #reply > 0 or not fits then return 'refused', '0', counters end
  if mode == 'check' then return 'applied', '0', counters end
  if not may_write(adds, #ARGV > taken + entries) then return 'forbidden', '0', counters end
  return 'applied', apply(writer, sequence, version, adds, tonumber(entries), tonumber(puts)), counters
end

-- The first of the commands that the server lacks or forbids. Each comes with arguments that show the
-- access rules its key.
local function missing_command(writes)
  local needed = {{'TIME'}, {'HGET', values, ''}, {'HEXISTS', values, ''}, {'XINFO', 'STREAM', log},
    {'ZRANGEBYLEX', index, '-', '+'}, {'XRANGE', log, '-', '+'}}
  for _, command in ipairs(writes and {{'HSET', state, '', ''}, {'HSETNX', state, '', ''},
    {'HINCRBY', state, '', '1'}, {'HDEL', values, ''}, {'HKEYS', state}, {'ZADD', index, '0', ''},
    {'ZREM', index, ''}, {'ZREMRANGEBYRANK', index, '0', '0'}, {'XADD', log, '*', '', ''},
    {'XTRIM', log, 'MINID', '0'}} or {}) do
    needed[#needed + 1] = command
  end
  for _, command in ipairs(redis.acl_check_cmd and needed or {}) do
    local exists, allowed = pcall(redis.acl_check_cmd, unpack(command))
    if not (exists and allowed) then return command[1] end
  end
end

local operation, reply = take(), {}
if operation == 'commit' then
  local now, outcome, position, counters = call('TIME'), commit(reply)
  if outcome == 'forbidden' then
    return redis.error_reply('NOPERM this user needs the @hash, @sortedset and @stream commands.')
  end
  local summary = outcome .. ' ' .. now[1] .. ' ' .. now[2] .. ' ' .. position .. ' ' .. counters
  if #reply == 0 then return {ok = summary} end -- A status line is the quickest reply to parse.
  reply[#reply + 1] = summary
elseif operation == 'probe' then
  local missing = missing_command(ARGV[2] == 'write')
  if missing then return redis.error_reply('NOPERM the store needs the command ' .. missing .. '.') end
elseif operation == 'get' then
  for i = 2, #ARGV do add_record(reply, ARGV[i]) end
elseif operation == 'scan' then
  for _, name in ipairs(call('ZRANGEBYLEX', index, ARGV[2], ARGV[3], 'LIMIT', 0, ARGV[4])) do
    add_record(reply, name)
  end
elseif operation == 'counters' then
  for i = 2, #ARGV do reply[i - 1] = call('HGET', state, ARGV[i]) or '0' end
elseif operation == 'read' then
  for i, item in ipairs(call('XRANGE', log, ARGV[2], '+', 'COUNT', ARGV[3])) do
    reply[2 * i - 1], reply[2 * i] = item[1], item[2][2]
  end
elseif operation == 'span' then
  reply = {trimmed + 1, appended + 1}
elseif operation == 'trim' then
  local last = math.min(tonumber(ARGV[2]) - 1, appended)
  if last > trimmed then
    -- XTRIM comes first because a full server allows it.
    call('XTRIM', log, 'MINID', digits(last + 1))
    call('HSET', state, 'trimmed', digits(last))
  end
end
return reply
