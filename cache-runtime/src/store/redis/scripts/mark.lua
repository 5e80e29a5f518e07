-- Write marks. ARGV: writer, step, bytes and life, per key.
-- Returns a character per key: 1 applied, 0 the writer has lapsed from the mark.
-- A mark is its head, 1 or 0 for whether it was ever shared, and then per writer a 16-byte
-- token and the time at which that writer lapses, as 15 digits.
local HEAD, TOKEN, WRITER = '\193M', 16, 31
local sub, time = string.sub, call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Lua converts numbers slowly, and the keys of one write all have the same.
local function remembering(convert)
  return setmetatable({}, { __index = function(known, input)
    known[input] = convert(input)
    return known[input]
  end })
end
local number = remembering(function(digits) return tonumber(digits) or 0 end)
local lapse = remembering(function(life) return string.format('%015.0f', now + life) end)

local function apply(key, writer, step, bytes, life)
  local mark = current(key)
  if sub(mark, 1, 2) ~= HEAD then mark = '' end
  local others, is_member, last = '', false, now
  for at = 4, #mark - WRITER + 1, WRITER do
    local lapses = number[sub(mark, at + TOKEN, at + WRITER - 1)]
    if lapses > now and sub(mark, at, at + TOKEN - 1) == writer then
      is_member = true
    elseif lapses > now then
      others, last = others .. sub(mark, at, at + WRITER - 1), math.max(last, lapses)
    end
  end
  if not is_member and step ~= 'join' then return '0' end

  local was_shared = others ~= '' or sub(mark, 3, 3) == '1'
  local stays = step == 'join' or step == 'renew'
  if step == 'put' and not was_shared then
    set(key, bytes, life)
  elseif others == '' and not stays then
    call('DEL', key)
  else
    if stays then others = others .. writer .. lapse[life] end
    if not stays or last > now + number[life] then life = string.format('%.0f', last - now) end
    set(key, HEAD .. (was_shared and '1' or '0') .. others, life)
  end
  return '1'
end

local verdicts = {}
for i, key in ipairs(KEYS) do
  verdicts[i] = apply(key, unpack(ARGV, 4 * i - 3, 4 * i))
end
return table.concat(verdicts)
