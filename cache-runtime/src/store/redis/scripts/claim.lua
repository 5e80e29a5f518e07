-- SET NX on many keys. ARGV: bytes and life, per key.
-- Returns a character per key: 1 claimed, 0 taken, ! no room.
local all_taken = call('EXISTS', unpack(KEYS)) == #KEYS
local verdicts = {}
-- The first is always tried, so that a demoted primary refuses the script.
for i = 1, all_taken and 1 or #KEYS do
  local reply = tolerate('OOM', try('SET', KEYS[i], ARGV[2 * i - 1], 'NX', 'PX', ARGV[2 * i]))
  verdicts[i] = reply and '1' or reply == nil and '!' or '0'
end
return table.concat(verdicts) .. string.rep('0', #KEYS - #verdicts)
