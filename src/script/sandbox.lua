-- Builds the restricted environment of a user script, and returns the function that runs the script once.
local chunk, null, count_operations, report_out_of_memory, check_call, check_pattern = ...

-- Returns the results of pcall, unless the call exceeded a limit.
local function check_limits(ok, ...)
  if not ok and ... == "not enough memory" then report_out_of_memory() end
  count_operations(0) -- raises the error again if a limit was exceeded
  return ok, ...
end

local shared = {
  _VERSION = _VERSION, assert = assert, error = error, getmetatable = getmetatable, ipairs = ipairs,
  next = next, null = null, pairs = pairs, rawequal = rawequal, rawget = rawget, rawlen = rawlen,
  select = select, tonumber = tonumber, tostring = tostring, type = type,
}

function shared.pcall(...) return check_limits(pcall(...)) end

-- A native message handler or a finalizer can run with the instruction hook disabled. So xpcall calls
-- its handler after the stack has unwound, and setmetatable rejects __gc.
function shared.xpcall(body, handler, ...)
  local results = table.pack(shared.pcall(body, ...))
  if results[1] then return table.unpack(results, 1, results.n) end
  return false, (select(2, shared.pcall(handler, results[2])))
end

function shared.setmetatable(target, meta)
  if type(meta) == "table" and rawget(meta, "__gc") ~= nil then error("__gc is not allowed", 2) end
  return setmetatable(target, meta)
end

-- These functions can loop in C without allocating, which neither the instruction hook nor the memory
-- limit detects.
local rep = string.rep
local move = table.move
local overrides = { string = { dump = false }, table = {}, math = {} }

function overrides.string.rep(text, count, separator)
  if text == "" and (separator or "") == "" then return "" end
  return rep(text, count, separator)
end

-- A pattern search can backtrack for hours, so check_pattern measures it first.
local find = string.find
local match = string.match
local gmatch = string.gmatch
local gsub = string.gsub

-- Calls `search` with arguments that are probably invalid, and raises its error at the script's line.
local function call_unchecked(search, ...)
  local results = table.pack(shared.pcall(search, ...))
  -- The caller is a tail call, so level 2 is the script.
  if not results[1] then error(results[2], 2) end
  return table.unpack(results, 2, results.n)
end

-- Returns whether `find` searches for `pattern` as plain text, with a cost of up to #text * #pattern.
local function is_plain_search(text, pattern, is_plain)
  return type(text) == "string" and type(pattern) == "string" and (is_plain or not find(pattern, "[%^$*+?.([%%-]"))
end

function overrides.string.find(text, pattern, start, is_plain)
  if is_plain_search(text, pattern, is_plain) then
    -- Lua compares with memcmp, which handles about 16 bytes per step.
    check_call(#text * (#pattern // 16))
  elseif not check_pattern(text, pattern, start, 1, true) then
    return call_unchecked(find, text, pattern, start, is_plain)
  end
  return find(text, pattern, start, is_plain)
end

function overrides.string.match(text, pattern, start)
  if not check_pattern(text, pattern, start, 1, true) then return call_unchecked(match, text, pattern, start) end
  return match(text, pattern, start)
end

function overrides.string.gmatch(text, pattern, start)
  if not check_pattern(text, pattern, start, nil, false) then return call_unchecked(gmatch, text, pattern, start) end
  return gmatch(text, pattern, start)
end

function overrides.string.gsub(text, pattern, replacement, max_count)
  if not check_pattern(text, pattern, 1, max_count, true) or replacement == nil then
    return call_unchecked(gsub, text, pattern, replacement, max_count)
  end
  return gsub(text, pattern, replacement, max_count)
end

function overrides.table.move(from, first, last, ...)
  count_operations(last + 0.0 - first)
  return move(from, first, last, ...)
end

for _, name in ipairs({ "insert", "remove", "sort" }) do
  local original = table[name]
  overrides.table[name] = function(list, ...)
    if getmetatable(list) then count_operations(#list - rawlen(list)) end
    return original(list, ...)
  end
end

-- A script gets an empty proxy table for each library. Keys that it adds are removed before the next run.
local is_modified = false
function shared.rawset(...)
  is_modified = true
  return rawset(...)
end

for name, library in pairs({ string = string, table = table, math = math }) do
  local functions = setmetatable(overrides[name], { __index = library })
  shared[name] = setmetatable({}, { __index = functions, __newindex = shared.rawset, __metatable = false })
end
local string_metatable = getmetatable("")
string_metatable.__index = shared.string
string_metatable.__metatable = false

local globals_metatable = { __index = shared, __metatable = false }
local next = next
local pcall = pcall
local globals = setmetatable({}, globals_metatable)

return function(...)
  if is_modified then
    for name in next, overrides do
      for key in next, shared[name] do shared[name][key] = nil end
    end
    is_modified = false
  end
  if next(globals) ~= nil then globals = setmetatable({}, globals_metatable) end
  local ok, result = pcall(chunk, globals, ...)
  if ok then return true, result end
  if result == "not enough memory" then report_out_of_memory() end
  return false, tostring(result)
end
